"""Disguises for a task: its camera, looks, sensors and controls."""
