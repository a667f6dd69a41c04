"""`experiment: match`: planning it, building its library, running it and replaying it."""
