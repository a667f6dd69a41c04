"""A trained source, and ranking several against a target."""
