import os
import tempfile
from pathlib import Path

# Before NumPy loads: the tests already run in a process for each core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.needs import need

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests compile hundreds of throwaway libraries, which do not belong in the user's cache.
os.environ.setdefault("CAMSHAFT_CACHE", str(Path(tempfile.gettempdir()) / "camshaft-test-cache"))


@pytest.fixture(scope="session")
def corpus():
    root = Path(os.environ.get("CAMSHAFT_CORPUS", Path(__file__).parents[2] / "shared"))
    need((root / "models").is_dir(), f"no corpus at {root}; set CAMSHAFT_CORPUS")
    return root.resolve()
