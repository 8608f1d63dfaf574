"""What to do next, given a fit."""
