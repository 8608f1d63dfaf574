"""Files that hold models and fits."""
