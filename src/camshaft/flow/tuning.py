"""Fine-tuning as a step of a build."""

from importlib.util import find_spec
from pathlib import Path

from camshaft.errors import InputError
from camshaft.flow.techniques import Techniques
from camshaft.ir import Graph


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            'Fine-tuning needs PyTorch. Install the extra: pip install ".[train]" in a clone.'
        )


def fine_tuned(techniques: Techniques, teacher: Graph, student: Graph, output: Path) -> Graph:
    raise InputError("todo")
