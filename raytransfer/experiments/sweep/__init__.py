"""Many trials of one experiment, on Ray Tune."""
