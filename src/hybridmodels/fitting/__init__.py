"""A model bound to data, and the optimisers that fit it."""
