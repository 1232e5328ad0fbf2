import pytest

from burnin.store import Store


@pytest.fixture
def store(tmp_path):
    """The store that commands use by default in tests."""
    return Store(tmp_path / "results")
