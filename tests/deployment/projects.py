"""Running a deployed project's program."""

import json
import subprocess

import numpy as np

from tests.models import samples

HOSTILE = 'a*/ #error "\\\n??/ %s ${x}; é\x1b[2J /*'


def frames(count, seed=0):
    """The tracker's inputs, but for its state."""
    rng = np.random.default_rng(seed)
    images = samples(1, 3, 8, 10, count=count, seed=seed)
    return [{HOSTILE: image, "picks": rng.integers(0, 80, 5)} for image in images]


def run(program, *arguments, status=0, under=()):
    """Gives what it printed, and its errors."""
    line = [*under, program, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stdout, done.stderr


def raw_files(folder, arrays):
    paths = [folder / f"input-{number}.raw" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        np.asarray(array).tofile(path)
    return paths


def outputs_of(program, folder, arrays, *options, under=()):
    """The program's JSON, and the bytes of each output."""
    files = raw_files(folder, arrays)
    out, _ = run(program, *files, "--json", "-o", folder / "outputs", *options, under=under)
    written = sorted((folder / "outputs").glob("output-*.raw"))
    return json.loads(out), [path.read_bytes() for path in written]


def as_bytes(outputs):
    return [value.tobytes() for value in outputs.values()]


def played(bundle, clip):
    """What the tracker gives for each frame, as its state goes from one to the next."""
    outputs = {"next": np.zeros((1, 4, 8, 10), np.float32)}
    return [outputs := bundle.run({**frame, "state": outputs["next"]}) for frame in clip]
