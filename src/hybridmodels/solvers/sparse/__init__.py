"""The stiff method for large systems, whose Jacobians are mostly zeros."""
