"""Learning how a target task maps onto a source task."""
