"""`camshaft run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from camshaft import limits
from camshaft.cli.options import BundlePath, CustomOps, Json, Key
from camshaft.cli.terminal import emit, say
from camshaft.units import format_shape


def run(
    bundle: BundlePath,
    samples: Annotated[Path, Argument(metavar="INPUT", help="A file or a folder of samples.")],
    output: Annotated[Path, Option("-o", "--output", help="The .npz file to write.")],
    threads: Annotated[int, Option(min=1, max=limits.THREADS)] = 1,
    custom_ops: CustomOps = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Run a bundle on this host: natively for cpu, otherwise in the simulator."""
    from camshaft.bundle import load
    from camshaft.bundle.batch import run_to_file
    from camshaft.cli.bars import bars

    opened = load(bundle, custom_ops=custom_ops or (), key=key)
    with bars() as progress:
        names, shapes = run_to_file(opened, samples, output, threads, progress.track)
    if as_json:
        emit({"output": str(output), "samples": names, "outputs": shapes})
    else:
        listed = ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items())
        say(f"Wrote {output}: {listed}")
