"""One interface to every agent, whether we trained it or not."""
