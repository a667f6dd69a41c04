"""Reading the transitions that a user recorded, however their library saved them."""
