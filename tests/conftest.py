from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from glr_dask.fitting.dataset import Dataset

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """Public reference data sets, which are not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return folder


@pytest.fixture
def rows_are_read_again(monkeypatch):
    """No rows are kept between passes, as when they are too many."""
    monkeypatch.setattr("glr_dask.fitting.dataset.Dataset._keep", keep_only_if_asked)


def keep_only_if_asked(dataset, plan, keep=Dataset._keep):
    if dataset.persist:
        keep(dataset, plan)
