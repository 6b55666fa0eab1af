"""Which passes run, and in which order. `fit.fit_model` is the way in."""
