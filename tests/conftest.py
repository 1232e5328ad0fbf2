import os

import pytest
from hypothesis import settings

# Tests run side by side, and idle BLAS threads spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_store(tmp_path, monkeypatch):
    """No test writes to the checkout's store or meets a real run's locks."""
    monkeypatch.setenv("BURNIN_RESULTS", str(tmp_path / "results"))
    monkeypatch.setenv("BURNIN_LOCKS", str(tmp_path))
