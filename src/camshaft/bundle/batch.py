"""Running a bundle on files."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from camshaft import files
from camshaft.bundle.bundle import Bundle
from camshaft.bundle.store import paths_read
from camshaft.data import Sample
from camshaft.ir import Shape


def run_to_file(
    bundle: Bundle,
    source: Path,
    output: Path,
    threads: int,
    track: Callable[[Iterable[Sample], str, int], Iterable[Sample]],
) -> tuple[list[str], dict[str, Shape]]:
    """Writes an .npz file; gives the samples' names and the arrays' shapes.

    Several samples are stacked on the first axis, in place of a batch axis of 1 if there is one.
    """
    samples, outputs = bundle._open_samples(source), bundle._simulator.graph.outputs
    read = {entry.path for entry in samples.entries if entry.path}
    read |= {x.file for entry in samples.entries for own in entry.frames.values() for x in own}
    files.check_outputs([output], [*read, *paths_read(bundle.path)])
    count, names = len(samples), []
    shapes = {
        name: y.shape if count == 1 else (count, *y.shape[y.shape[:1] == (1,) :])
        for name, y in outputs.items()
    }
    with files.replacing([files.followed(output)]) as (whole,), files.naming(output):
        paths = {name: whole.with_name(f"{position}.npy") for position, name in enumerate(outputs)}
        for name, path in paths.items():
            header = {"descr": outputs[name].element.dtype.str, "fortran_order": False}
            with path.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header | {"shape": shapes[name]})
        for sample in track(samples, "Running", count):
            names.append(sample.name)
            for name, value in bundle.run(sample.feeds, threads=threads).items():
                with paths[name].open("ab") as file:
                    file.write(value.tobytes())
        with ZipFile(whole, "w") as archive:
            for name, path in paths.items():
                with (
                    path.open("rb") as file,
                    archive.open(f"{name}.npy", "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(file, member)
    return names, shapes
