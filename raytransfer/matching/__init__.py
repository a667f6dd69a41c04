"""Choosing among many source tasks, and learning with their help."""
