"""Steps of a given length: recurrences and stochastic paths."""
