"""Compiled loops over rows. They release the GIL, and know only arrays."""
