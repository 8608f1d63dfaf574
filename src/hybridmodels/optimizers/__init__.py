"""Methods that minimise the objective, and the choice of their starts."""
