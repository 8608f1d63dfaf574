"""A small transformer that reads trajectories and proposes circuits, and its training."""
