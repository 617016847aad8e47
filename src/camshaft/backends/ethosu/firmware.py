"""Where a compiled model lies in a board's memories, and what its firmware must set up."""

from camshaft.backends.ethosu import micro
from camshaft.backends.ethosu.arena import arena_bytes
from camshaft.backends.ethosu.options import Area, Setup
from camshaft.backends.ethosu.vela import Compiled
from camshaft.results import Firmware, Memory


def memory(compiled: Compiled, setup: Setup) -> Memory:
    """Vela's own totals leave out TFLite Micro's records, and constants that are kept in SRAM."""
    arena = arena_bytes(compiled.outline)
    sram = arena if setup.arena.in_sram else compiled.sram_bytes
    parts = ["the tensor arena" if setup.arena.in_sram else "the driver's fast memory"]
    if setup.constants.in_sram:
        sram += len(compiled.model)
        parts.append("the model")
    in_dram = "" if setup.arena.in_sram else ", and DRAM the tensor arena"
    return Memory(
        sram_bytes=sram,
        weight_bytes=compiled.outline.constant_bytes,
        dram_bytes=None if setup.arena.in_sram else arena,
        arena_bytes=arena,
        method=f"Vela's allocation for {setup.options.memory_mode}, with our bound on TFLite "
        f"Micro's records: SRAM holds {' and '.join(parts)}{in_dram}",
    )


def firmware(compiled: Compiled, setup: Setup) -> Firmware:
    return Firmware(
        model_memory=setup.constants.memory,
        arena_memory=setup.arena.memory,
        fast_memory_bytes=0 if setup.arena.in_sram else compiled.sram_bytes,
        resolver=tuple(sorted({micro.registration(x.name) for x in compiled.outline.operators})),
        driver_defines={
            "NPU_QCONFIG": _config(setup.constants),
            "NPU_REGIONCFG_0": _config(setup.constants),
            "NPU_REGIONCFG_1": _config(setup.arena),
            "NPU_REGIONCFG_2": _config(setup.cache),
        },
    )


def _config(area: Area) -> int:
    """The core driver's configurations 0 and 1 use the SRAM port, and 2 and 3 the external one."""
    return 3 if area.port == "Axi1" else 0
