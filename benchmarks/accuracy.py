"""The suite's accuracy on sa8775p, beside other quantizers'. Exits with 1 if a limit is missed.

    python benchmarks/accuracy.py [--models ...] [--columns ...] [--keep DIR] [--fine-tune STEPS]

With --keep, a cell that is already there is not run again, and the tables show all that is there.
So a long run can be done in parts, and `--keep DIR --columns` with no names only prints.
"""

import argparse
import sys
import tempfile
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import common
from common import COST_HEADS, LATENCY_HEADS, RECIPES, Measured, print_table
from peers import PEERS

import camshaft
from camshaft.execute.host import onnx_session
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
TUNABLE = ("w4a8", "sparse")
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

    @property
    def first(self):
        return next(iter(self.scores.values()))


@dataclass(frozen=True)
class Column:
    name: str
    tuning_steps: int = 0

    def __str__(self):
        return f"{self.name}-tuned-{self.tuning_steps}" if self.tuning_steps else self.name

    def suits(self, model):
        return self.name not in TUNABLE or model == CLASSIFIER

    @property
    def installed(self):
        return self.name not in PEERS or find_spec(PEERS[self.name].package) is not None


def score(job, run):
    records, classes = [], []
    for sample in job.validation:
        outputs = run(sample.feeds)
        records.append(job.metric.record(sample, outputs))
        if job.metric.name == "top1":
            classes.append(int(job.metric.prediction(sample, outputs).argmax()))
    return Score(points=job.metric.score(records), classes=classes)


def measure(model, job, column, bundle_path, redo):
    facts = {"metric": job.metric.name}
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        if column.name in PEERS:
            peer = PEERS[column.name]
            facts["peer_version"] = version(peer.package)
            runs = peer.quantize(job, Path(scratch))
        elif column.name in BUILDS:
            tuning = ("--fine-tune", column.tuning_steps) if column.tuning_steps else ()
            options = (*BUILDS[column.name], *tuning)
            built = common.build(RECIPES[model], TARGET, bundle_path, *options, reuse=not redo)
            facts["build"] = built
            runs = [(OWN, camshaft.load(bundle_path).run)]
            if column.name == "w8a8":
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
                if not (column.suits(model) and column.installed) or (path.exists() and not redo):
                    continue
                print(f"Running {model}, {column}", file=sys.stderr, flush=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                job = open_recipe(model)
                try:
                    cell = measure(model, job, column, path.with_name(f"{TARGET}-{column}"), redo)
                except Exception:  # one tool's failure should not cost the hours of the others
                    traceback.print_exc()
                    self.failed.append((model, str(column)))
                else:
                    path.write_text(cell.model_dump_json(), "utf-8")

    def drop(self, model, found):
        # Rounded, or 80.4 - 79.4 would miss a limit of 1.
        return round(self.get(model, "float").first.points - found.points, 9)

    def agreement(self, found):
        wanted = self.get(CLASSIFIER, "float").first.classes
        return 100 * sum(a == b for a, b in zip(wanted, found.classes, strict=True)) / len(wanted)

    def text(self, model, column, way=None):
        """The score by `way` or else the best, with its change from float; or why there is none."""
        if cell := self.get(model, column):
            found = cell.scores[way] if way else max(cell.scores.values(), key=lambda x: x.points)
            return f"{found.points:.2f} ({0 - self.drop(model, found):+.2f})"
        if (model, str(column)) in self.failed:
            return "failed"
        return "" if not column.suits(model) else "not run" if column.installed else "not installed"


def auto_cells(results, model):
    auto, plain = results.get(model, "auto"), results.get(model, "w8a8")
    cycles = [cell.build.latency_cells[1] if cell else "" for cell in (auto, plain)]
    if not auto:
        return "", *cycles
    precision = auto.build.manifest.precision
    departures = {
        "tensors at 16 bits": len(precision.wide_tensors),
        "layers under 8 bits": len(precision.weight_bits),
    }
    details = [f"{count} {what}" for what, count in departures.items() if count]
    return ", ".join([precision.name, *details]), *cycles


def print_scores(results, models):
    heads = ["Model", "Metric", "Float", "w8a8", "w8a8, qdq on ONNX Runtime", "auto"]
    heads += ["auto's precision", "auto's cycles", "w8a8's cycles", "w4a8"]
    rows = [
        (
            model,
            results.get(model, "float").metric,
            f"{results.get(model, 'float').first.points:.2f}",
            *(results.text(model, Column("w8a8"), way) for way in (OWN, QDQ)),
            results.text(model, Column("auto")),
            *auto_cells(results, model),
            *(results.text(model, Column(name)) for name in ("w4a8", *PEERS)),
        )
        for model in models
    ]
    print_table([*heads, *(peer.title for peer in PEERS.values())], rows)
    print(f"\nPoints on the validation sets, with the change from float. Builds are for {TARGET}.")
    print("A peer counts by the best of its settings on the validation set, which flatters it.")
    for name, peer in PEERS.items():
        if cells := [cell for model in models if (cell := results.get(model, name))]:
            versions = ", ".join(sorted({cell.peer_version for cell in cells}))
            settings = ", ".join(sorted({way for cell in cells for way in cell.scores}))
            print(f"- {peer.title} {versions} ({settings}) {peer.note}")


def print_tuning(results, steps):
    columns = [Column("w8a8"), *(Column(name, each) for name in TUNABLE for each in (0, steps))]
    rows = []
    for column in columns:
        cell = results.get(CLASSIFIER, column)
        top1 = results.text(CLASSIFIER, column, OWN)
        agreement = f"{results.agreement(cell.first):.1f}" if cell else ""
        rows.append((" ".join(BUILDS[column.name][1:]), column.tuning_steps, top1, agreement))
    print_table((CLASSIFIER, "Fine-tuning steps", "Top-1", "Agreement with float, %"), rows)


def build_misses(results, model, column, cell):
    most_drop = MOST_DROP_OF_MODEL.get((model, column.name), MOST_DROP.get(column.name))
    for way, found in cell.scores.items():
        if most_drop and (drop := results.drop(model, found)) > most_drop:
            yield f"loses {drop:.2f} points by {way}, over {most_drop}"
    if column.name == "w8a8" and cell.build.manifest.fallback:
        yield f"leaves {len(cell.build.manifest.fallback)} nodes to the host"
    if cell.build.wall_s > MOST_WALL_S:
        yield f"takes {cell.build.wall_s:.0f} s, over {MOST_WALL_S}"
    if cell.build.peak_bytes > MOST_PEAK_BYTES:
        yield f"takes {cell.build.peak_bytes / 1e9:.2f} GB, over {MOST_PEAK_BYTES / 1e9:.0f}"


def tuning_misses(results, steps):
    def scores(*columns):
        cells = [results.get(CLASSIFIER, column) for column in columns]
        return [cell.first for cell in cells] if all(cells) else None

    if found := scores("w4a8", Column("w4a8", steps)):
        before, after = map(results.agreement, found)
        if after <= before:
            yield f"Fine-tuning takes w4a8's agreement from {before:.1f} to {after:.1f}."
    if found := scores("w8a8", "sparse", Column("sparse", steps)):
        dense, sparse, tuned = (each.points for each in found)
        if round(2 * tuned - dense - sparse, 9) < 0:
            yield f"Fine-tuning wins back {tuned - sparse:.1f} of sparsity's {dense - sparse:.1f}."


def report(results, models, tuned_columns, steps):
    """Prints the tables, and gives the limits that the cells in them miss."""
    misses = [
        f"{model}, {column}: failed." for model, column in results.failed if column not in PEERS
    ]
    models = [model for model in models if results.get(model, "float")]
    print_scores(results, models)
    if steps and CLASSIFIER in models:
        print_tuning(results, steps)
        misses += tuning_misses(results, steps)
    rows = []
    for model in models:
        for column in (*map(Column, BUILDS), *tuned_columns):
            if cell := results.get(model, column):
                rows.append((model, column, *cell.build.cost_cells, *cell.build.latency_cells))
                found = () if column.tuning_steps else build_misses(results, model, column, cell)
                misses += (f"{model}, {column}: {miss}." for miss in found)
    if rows:
        print_table(("Model", "Build", *COST_HEADS, *LATENCY_HEADS), rows)
    return misses


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common.add_choices(parser, "--models", RECIPES, default=list(RECIPES))
    common.add_choices(parser, "--columns", ["float", *BUILDS, *PEERS])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for bundles and results")
    parser.add_argument("--redo", action="store_true", help="run kept cells again")
    parser.add_argument(
        "--fine-tune", type=int, default=0, metavar="STEPS", help="also tune w4a8 and sparse"
    )
    arguments = parser.parse_args()
    steps, names = arguments.fine_tune, arguments.columns
    if names is None:
        names = [name for name in (*BUILDS, *PEERS) if steps or name != "sparse"]
    tuned = [Column(name, steps) for name in TUNABLE if steps]
    columns = [*map(Column, names), *(column for column in tuned if column.name in names)]

    with tempfile.TemporaryDirectory() as scratch:
        results = Results(arguments.keep or Path(scratch))
        if names and "float" not in names:
            results.fill(arguments.models, [Column("float")], redo=False)
        results.fill(arguments.models, columns, arguments.redo)
        common.finish(report(results, arguments.models, tuned, steps))


if __name__ == "__main__":
    main()
