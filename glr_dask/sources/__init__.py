"""Input of any kind as re-readable chunks, and the one map-and-reduce over them.

This is the only layer that knows Dask, and it knows nothing of regression.
"""
