"""The sample inputs that a bundle keeps, on which `compare` runs it beside another."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camshaft.backends import Tensors
from camshaft.bundle.bundle import Bundle
from camshaft.bundle.store import require_intact
from camshaft.bundle.verify import CHECK_FILE
from camshaft.ir import Graph
from camshaft.results import Manifest

PROBE_FILE = "probe.npz"
MOST_SAMPLES, MOST_BYTES = 32, 1 << 20


def write_probe(folder: Path, graph: Graph, samples: Sequence[Tensors]) -> dict[str, str]:
    """Gives its role in the manifest. A large input has only the one sample of the check."""
    sample_bytes = sum(node.nbytes for node in graph.inputs)
    kept = samples[: min(MOST_SAMPLES, MOST_BYTES // max(sample_bytes, 1))]
    if len(kept) < 2:
        return {}
    stacks = (np.stack([feeds[node.name] for feeds in kept]) for node in graph.inputs)
    np.savez_compressed(folder / PROBE_FILE, *stacks, allow_pickle=False)
    return {"probe": PROBE_FILE}


def read_probe(bundle: Bundle) -> list[Tensors]:
    names = [node.name for node in bundle._simulator.graph.inputs]
    return stored_samples(bundle._folder, bundle._record, names)


def stored_samples(folder: Path, manifest: Manifest, names: Sequence[str]) -> list[Tensors]:
    """Those of the probe, or else that of the check. `names` are all the inputs, in order."""
    has_probe = "probe" in manifest.files
    require_intact(folder, manifest, [file := PROBE_FILE if has_probe else CHECK_FILE])
    with np.load(folder / file) as stored:
        stacks = [
            stored[f"arr_{position}"] if has_probe else stored[f"input_{position}"][None]
            for position in range(len(names))
        ]
    return [dict(zip(names, sample, strict=True)) for sample in zip(*stacks, strict=True)]
