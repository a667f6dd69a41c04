"""Q-networks and what DQN needs to train them."""
