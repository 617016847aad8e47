"""The same network as a plain TFLite file, for those who deploy on LiteRT or Arm NN."""

from collections.abc import Sequence
from pathlib import Path

from camshaft.backends.protocol import Tensors
from camshaft.errors import InputError
from camshaft.execute.deviation import deviations
from camshaft.execute.litert_process import simulate
from camshaft.execute.native import Native
from camshaft.formats.tflite.writer import write
from camshaft.formats.tflite.writer_forms import float_reason
from camshaft.ir import Graph, integer
from camshaft.results import Build

FILE = "model.tflite"


def with_tflite(network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]) -> Build:
    """Adds a TFLite file to the build, if LiteRT runs it. The library does not depend on it."""
    try:
        (folder / FILE).write_bytes(write(network))
        inputs = [[sample[x.name] for x in network.inputs] for sample in samples]
        results = simulate(folder / FILE, inputs, fast=True)
    except InputError as error:
        (folder / FILE).unlink(missing_ok=True)
        return build.model_copy(update={"notes": (*build.notes, f"There is no {FILE}. {error}")})

    found = (dict(zip(network.outputs, outputs, strict=True)) for outputs in results)
    pairs = zip(map(Native(network).run, samples), found, strict=True)
    worst = min(
        deviations([(name, None) for name in network.outputs], pairs), key=lambda x: x.snr_db
    )
    likeness = f"at worst {worst.snr_db:.1f} dB from" if worst.max_error else "equal to"
    note = (
        f"In LiteRT, which rounds its own way, {FILE} is {likeness} the library on {len(samples)} "
        "samples. The accuracy and the latency are the library's."
    )
    if floats := [
        why for x in network.operations if integer.is_integer(x) and (why := float_reason(x))
    ]:
        note += f" {len(floats)} of its nodes are in float: {floats[0]}."
    files = build.files | {"tflite": FILE}
    return build.model_copy(update={"files": files, "notes": (*build.notes, note)})
