"""Fitted models as frozen values, and what can be computed from them and new rows."""
