"""How sure a fit is: intervals, profiles, resamples, posteriors and the next experiment."""
