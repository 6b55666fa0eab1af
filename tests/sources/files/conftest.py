import pytest

from glr_dask.sources.files import filesystem
from tests.sources.files.stores import serving


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(filesystem, "_PAUSES", (0, 0, 0))
    with serving() as store:
        yield store
