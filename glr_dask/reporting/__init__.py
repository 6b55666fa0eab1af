"""Tables, summaries and plots of fitted models."""
