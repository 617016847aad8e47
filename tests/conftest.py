import os
import sys
import tempfile
from pathlib import Path

# Before NumPy loads: the tests already run in a process for each core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from camshaft.cli import main
from tests.models import classifier, samples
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


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command beside a model and samples; gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    classifier(tmp_path)
    np.save("samples.npy", np.concatenate(samples(1, 3, 16, 16)))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["camshaft", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
