"""How sure a fit is: lack of fit, intervals, profiles, resamples and bands."""
