"""The mathematics, in NumPy and SciPy alone. Nothing here reads data or knows of Dask."""
