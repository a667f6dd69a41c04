"""The keys of an experiment, the files that hold them, and the points of a sweep."""
