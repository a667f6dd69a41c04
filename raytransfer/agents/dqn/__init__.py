"""The Q-network that we train, its replay and its augmentation."""
