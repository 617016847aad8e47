"""The code that stands in for the NPU on qemu: see c/stand_in.c."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import adler32

from camshaft.aligned import ALIGNMENT
from camshaft.backends.ethosu.stream import Stream
from camshaft.codegen import generate
from camshaft.codegen.isa import HELIUM
from camshaft.codegen.program import round_up
from camshaft.runtime import Code, Source, render
from camshaft.runtime.cortex_m import FOLDER
from camshaft.runtime.stages import Content

SOURCES = Path(__file__).with_name("c")
PRODUCTS = ("u55", "u65", "u85")  # in the order of their numbers
CMAKE = f"""\
target_include_directories(run PRIVATE kernels)
target_compile_options(run PRIVATE -DLANES={HELIUM.lanes}
  $<TARGET_PROPERTY:${{CAMSHAFT_LIBRARY}},COMPILE_OPTIONS>)
"""


def stand_in(streams: Sequence[Stream], accelerator: str) -> Code:
    """Our kernels compute the file that Vela made each stream of."""
    from camshaft.formats import tflite

    names = ("ethosu_driver.h", "stand_in.h", "stand_in.c")
    files: dict[str, Content] = {f"{FOLDER}/{name}": SOURCES / name for name in names}
    sources = [
        Source(f"{FOLDER}/{name}.c", includes=("example",)) for name in ("stand_in", "known")
    ]
    parts, room_bytes = {}, 0
    for number, stream in enumerate(streams):
        name = f"stand_in_{number}"
        with TemporaryDirectory() as scratch:
            program = generate(tflite.read(stream.source), name, Path(scratch), HELIUM)
            files |= {f"{FOLDER}/{x.name}": x.read_bytes() for x in Path(scratch).glob(f"{name}.*")}
        sources.append(Source(f"{FOLDER}/{name}.c", vectorised=True, includes=(FOLDER,)))
        parts[name] = stream, (adler32(stream.commands), adler32(stream.weights))
        output_bytes = sum(round_up(y.nbytes, ALIGNMENT) for y in stream.outputs)
        room_bytes = max(room_bytes, output_bytes + program.arena_bytes)
    _, product, macs = accelerator.split("-")
    files[f"{FOLDER}/known.c"] = render(
        SOURCES / "known.c.jinja",
        parts=parts,
        product=PRODUCTS.index(product),
        log2_macs=int(macs).bit_length() - 1,
        fast_bytes=max(stream.fast_bytes for stream in streams),
        room_bytes=room_bytes,
    )
    return Code(files, tuple(sources), cmake=CMAKE)
