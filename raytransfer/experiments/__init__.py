"""A config in, a saved run out."""
