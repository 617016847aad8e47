"""The suite's accuracy on sa8775p, beside other quantizers'. Exits with 1 if a limit is missed.

    python benchmarks/accuracy.py [--models ...] [--columns ...] [--keep DIR]

With --keep, a cell that is already there is not run again, so a long run can be done in parts.
"""

import sys
import tempfile
import traceback
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import common
import figures
from common import RECIPES, Measured
from peers import PEERS

import camshaft
from camshaft.execute.host import onnx_session
from camshaft.report.tables import precision_in_words
from camshaft.results import Record

TARGET = "sa8775p"
CLASSIFIER = "resnet18"  # the only model that is also built at 4 bits, and sparse
MOST_DROP = {"w8a8": 1.5, "auto": 1.0, "w4a8": 2.0}
MOST_DROP_OF_MODEL = {("yolox_nano", "w8a8"): 2.5}
MOST_WALL_S = 600
MOST_PEAK_BYTES = 4e9
BUILDS = {
    "w8a8": ("--precision", "w8a8"),
    "auto": ("--precision", "auto"),
    "w4a8": ("--precision", "w4a8"),
    "sparse": ("--precision", "w8a8", "--sparsity"),
}
COARSE = ("w4a8", "sparse")
OWN, QDQ = "bundle.run", "ONNX Runtime"


class Score(Record):
    points: float
    classes: tuple[int, ...] = ()  # a classifier's answer for each sample


class Cell(Record):
    """`scores` has one entry for each way of running a build, or of setting up a peer."""

    metric: str
    scores: dict[str, Score]
    build: Measured | None = None
    peer_version: str = ""
    commit: str
    machine: str

    @property
    def first(self):
        return next(iter(self.scores.values()))


def suits(column, model):
    return column not in COARSE or model == CLASSIFIER


def installed(column):
    return column not in PEERS or find_spec(PEERS[column].package) is not None


def score(job, run):
    records, classes = [], []
    for sample in job.validation:
        outputs = run(sample.feeds)
        records.append(job.metric.record(sample, outputs))
        if job.metric.name == "top1":
            classes.append(int(job.metric.prediction(sample, outputs).argmax()))
    return Score(points=job.metric.score(records), classes=classes)


def measure(model, job, column, bundle_path, redo):
    facts = {"metric": job.metric.name, "commit": common.THIS.commit, "machine": figures.machine()}
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        if column in PEERS:
            peer = PEERS[column]
            facts["peer_version"] = version(peer.package)
            runs = peer.quantize(job, Path(scratch))
        elif column in BUILDS:
            options = BUILDS[column]
            built = common.build(RECIPES[model], TARGET, bundle_path, *options, reuse=not redo)
            facts["build"] = built
            runs = [(OWN, camshaft.load(bundle_path).run)]
            if column == "w8a8":
                qdq = str(bundle_path / built.manifest.files["qdq"])
                runs.append((QDQ, common.runner(onnx_session(qdq, optimize=False))))
        else:
            runs = [("source", job.source.run)]
        return Cell(scores={name: score(job, run) for name, run in runs}, **facts)


class Results:
    """A folder with a file for each cell, and the bundles."""

    def __init__(self, folder):
        self.folder = folder
        self.failed = []

    def path(self, model, column):
        return self.folder / model / f"{column}.json"

    def get(self, model, column):
        path = self.path(model, column)
        return Cell.model_validate_json(path.read_bytes()) if path.exists() else None

    def fill(self, models, columns, redo):
        open_recipe = cache(common.open_recipe)
        for model in models:
            for column in columns:
                path = self.path(model, column)
                if not installed(column):
                    print(f"{column} is not installed.", file=sys.stderr)
                    continue
                if not suits(column, model) or (path.exists() and not redo):
                    continue
                print(f"Running {model}, {column}", file=sys.stderr, flush=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                job = open_recipe(model)
                try:
                    cell = measure(model, job, column, path.with_name(f"{TARGET}-{column}"), redo)
                except Exception:  # one tool's failure should not cost the hours of the others
                    traceback.print_exc()
                    self.failed.append((model, column))
                else:
                    path.write_text(cell.model_dump_json(), "utf-8")

    def drop(self, model, found):
        # Rounded, or 80.4 - 79.4 would miss a limit of 1.
        return round(self.get(model, "float").first.points - found.points, 9)

    def agreement(self, found):
        wanted = self.get(CLASSIFIER, "float").first.classes
        return 100 * sum(a == b for a, b in zip(wanted, found.classes, strict=True)) / len(wanted)


def record(results, model, column, cell):
    """A peer counts by the best of its settings on the validation set, which flatters it."""
    found = {"metric": cell.metric, "commit": cell.commit, "machine": cell.machine}
    if cell.build:
        manifest = cell.build.manifest
        found |= {"points": cell.first.points, "precision": precision_in_words(manifest.precision)}
        found |= {"cycles": manifest.latency.cycles, **cell.build.figures}
    else:
        setting, best = max(cell.scores.items(), key=lambda item: item[1].points)
        found |= {"points": best.points, "setting": setting, "version": cell.peer_version}
    if QDQ in cell.scores:
        found["qdq_points"] = cell.scores[QDQ].points
    if model == CLASSIFIER:
        found["agreement"] = results.agreement(cell.first)
    common.record("accuracy", (column, model), **found)


def build_misses(results, model, column, cell):
    most_drop = MOST_DROP_OF_MODEL.get((model, column), MOST_DROP.get(column))
    for way, found in cell.scores.items():
        if most_drop and (drop := results.drop(model, found)) > most_drop:
            yield f"loses {drop:.2f} points by {way}, over {most_drop}"
    if column == "w8a8" and cell.build.manifest.fallback:
        yield f"leaves {len(cell.build.manifest.fallback)} nodes to the host"
    if cell.build.wall_s > MOST_WALL_S:
        yield f"takes {cell.build.wall_s:.0f} s, over {MOST_WALL_S}"
    if cell.build.peak_bytes > MOST_PEAK_BYTES:
        yield f"takes {cell.build.peak_bytes / 1e9:.2f} GB, over {MOST_PEAK_BYTES / 1e9:.0f}"


def report(results, models, columns):
    """Records the cells, and gives the limits that they miss."""
    misses = [
        f"{model}, {column}: failed." for model, column in results.failed if column not in PEERS
    ]
    models = [model for model in models if results.get(model, "float")]
    for model in models:
        for column in dict.fromkeys(("float", *columns)):
            if cell := results.get(model, column):
                record(results, model, column, cell)
            if cell and cell.build:
                found = build_misses(results, model, column, cell)
                misses += (f"{model}, {column}: {miss}." for miss in found)
    return misses


def main():
    parser = common.parser(__doc__, RECIPES)
    common.add_choices(parser, "--columns", ["float", *BUILDS, *PEERS])
    parser.add_argument("--redo", action="store_true", help="run kept cells again")
    arguments = parser.parse_args()
    columns = arguments.columns
    if columns is None:
        columns = [name for name in (*BUILDS, *PEERS) if name != "sparse"]

    with common.folder(arguments.keep) as root:
        results = Results(root)
        if columns and "float" not in columns:
            results.fill(arguments.models, ["float"], redo=False)
        results.fill(arguments.models, columns, arguments.redo)
        common.exit_with(report(results, arguments.models, columns))


if __name__ == "__main__":
    main()
