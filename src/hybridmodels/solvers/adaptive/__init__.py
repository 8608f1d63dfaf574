"""Steps whose error is controlled, and which pass over no switch, window or pole."""
