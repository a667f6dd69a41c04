"""Which of the source's actions each of the target's performs."""
