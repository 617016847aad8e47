"""Where a compiled model lies in a board's memories, and what its firmware must set up."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from camshaft.backends.ethosu import micro
from camshaft.backends.ethosu.arena import aligned, arena_bytes
from camshaft.backends.ethosu.options import Area, Setup
from camshaft.backends.ethosu.vela import Compiled
from camshaft.results import BuiltPart, Firmware, Memory


def memory(
    models: Sequence[Compiled], setup: Setup, folder: Path, called: Sequence[BuiltPart]
) -> Memory:
    """Adds to Vela's totals TFLite Micro's records, and the C of the parts that firmware calls."""
    in_c = [part for part in called if part.on_host]
    tensors = {x.name: x for part in in_c for x in (*part.inputs, *part.outputs)}
    sizes = [prod(x.shape) * np.dtype(x.dtype).itemsize for x in tensors.values()]
    sizes += [x.arena_bytes or 0 for x in in_c] + [arena_bytes(x.outline) for x in models]
    arena = sum(map(aligned, sizes))
    c_weights = host_weight_bytes(folder, called)
    sram = arena if setup.arena.in_sram else planned_sram_bytes(models)
    parts = ["the tensor arena" if setup.arena.in_sram else "the driver's fast memory"]
    if setup.constants.in_sram:
        sram += c_weights + sum(len(x.model) for x in models)
        parts.append("the model")
    in_dram = "" if setup.arena.in_sram else ", and DRAM the tensor arena"
    return Memory(
        sram_bytes=sram,
        weight_bytes=c_weights + sum(x.outline.constant_bytes for x in models),
        dram_bytes=None if setup.arena.in_sram else arena,
        arena_bytes=arena,
        method=f"Vela's allocation for {setup.options.memory_mode}, with our bound on TFLite "
        f"Micro's records: SRAM holds {' and '.join(parts)}{in_dram}",
    )


def host_weight_bytes(folder: Path, parts: Sequence[BuiltPart]) -> int:
    sources = (folder / part.files["source"] for part in parts if part.on_host)
    return sum(path.with_suffix(".bin").stat().st_size for path in sources)


def planned_sram_bytes(models: Sequence[Compiled]) -> int:
    """Vela's own figure. The models run in turn, so they can share the fast memory."""
    return max((x.sram_bytes for x in models), default=0)


def firmware(models: Sequence[Compiled], setup: Setup) -> Firmware:
    methods = {micro.registration(x.name) for each in models for x in each.outline.operators}
    return Firmware(
        model_memory=setup.constants.memory,
        arena_memory=setup.arena.memory,
        fast_memory_bytes=0 if setup.arena.in_sram else planned_sram_bytes(models),
        resolver=tuple(sorted(methods)),
        driver_defines=driver_defines(setup),
    )


def driver_defines(setup: Setup) -> dict[str, int]:
    return {
        "NPU_QCONFIG": _config(setup.constants),
        "NPU_REGIONCFG_0": _config(setup.constants),
        "NPU_REGIONCFG_1": _config(setup.arena),
        "NPU_REGIONCFG_2": _config(setup.cache),
    }


def _config(area: Area) -> int:
    """The core driver's configurations 0 and 1 use the SRAM port, and 2 and 3 the external one."""
    return 3 if area.port == "Axi1" else 0
