"""The objective: a model bound to data, with its noise, priors and parameter transforms."""
