"""Timings against the alternatives, each pair measured in one run."""
