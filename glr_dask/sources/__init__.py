"""Input of any kind as chunks that can be read again. It knows nothing of regression."""
