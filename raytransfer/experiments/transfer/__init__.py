"""`experiment: transfer`: the pipeline with its stages saved, its scores, and lists of sources."""
