"""The ways to prove or to refute a claim."""
