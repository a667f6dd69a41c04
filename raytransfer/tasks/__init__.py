"""Environments, their variants, and experience gathered in them."""
