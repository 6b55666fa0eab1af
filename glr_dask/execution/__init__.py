"""Passes over the data: the one map-and-reduce, on threads or a Dask cluster.

It knows nothing of regression, or of where the rows come from.
"""
