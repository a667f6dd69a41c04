"""Disguises for a task: its camera, looks, sensors, controls and physics."""
