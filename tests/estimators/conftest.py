import pytest

from glr_dask.fitting import sampled


@pytest.fixture
def small_samples(monkeypatch):
    """A few thousand rows are then too many to keep."""
    monkeypatch.setattr(sampled, "_FEW_ROWS", 0)
    monkeypatch.setattr(sampled, "_ROWS_A_TERM", 200)
