"""How often a verdict is right, on generated models. Exits with 1 if a goal is missed.

    python benchmarks/verdicts.py [--builds 300] [--first-seed 0] [--verbose]

Each seed draws a model, its data, its labels and the build's settings. The true loss is measured on
thousands of samples that the build never saw. It needs no corpus.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import common
import numpy as np
from generated import KINDS, generate

import camshaft

TARGETS = ("cpu-aarch64", "ethos-u55-128", "orin-dla")
FRESH = {"classifier": 10_000, "segmenter": 2_000, "regressor": 5_000}
LABELLINGS = 4  # of the fresh samples, as noisy labels blur a small loss
TOLERATED, COMFORTABLE, ENOUGH_SAMPLES = 1.25, 0.5, 100
LEAST_RIGHT, LEAST_FOUND = 0.95, 0.90


@dataclass(frozen=True)
class Outcome:
    kind: str
    verdict: str
    loss: float  # the true one, as a share of the budget
    measured: float  # on the build's own samples, likewise
    samples: int  # in the validation set or, if there is none, the calibration set

    @property
    def comfortable(self):
        return self.loss <= COMFORTABLE and self.samples >= ENOUGH_SAMPLES


def outcome(seed, folder, verbose):
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    problem = generate(kind, random, folder)
    calibration = problem.draw(random, random.choice([16, 32, 100, 300]))
    count = int(random.choice([20, 50, 100, 100, 200, 500]))
    options = {
        "target": str(random.choice(TARGETS)),
        "max_drop": float(random.choice([0.5, 1, 1, 2, 4])),
        "precision": str(random.choice(["auto", "auto", "w8a8", "w4a8", "w8a16"])),
    }
    if options["target"] != TARGETS[0] and options["precision"] in ("w4a8", "w8a16"):
        options["target"] = TARGETS[0]
    searched = options["precision"] == "auto" and random.random() < 0.5
    options["effort"] = "normal" if searched else "quick"
    data = {"calibration": calibration}
    if kind != "regressor" or random.random() < 0.5:
        data["validation"] = problem.draw(random, count)
    if kind != "regressor":
        np.save(folder / "labels.npy", problem.label(random, problem.outputs(data["validation"])))
        data["labels"] = folder / "labels.npy"
    bundle = camshaft.optimize(
        problem.path, output=folder / "bundle", worst_samples=0, **options, **data
    )

    fresh = problem.draw(random, FRESH[kind])
    wanted = problem.outputs(fresh)
    found = np.concatenate([bundle.run(x)["y"] for x in fresh])
    labellings = (problem.label(random, wanted) for _ in range(LABELLINGS))
    loss = np.mean([problem.loss(wanted, found, labels) for labels in labellings])
    manifest, budget = bundle.manifest, options["max_drop"]
    accuracy, samples = manifest["accuracy"], len(data.get("validation", calibration))
    if verbose:
        drops = f"{accuracy['drop']:.2f} to {accuracy['expected']['high']:.2f}, truly {loss:.2f}"
        given = f"{len(calibration)} and {len(data.get('validation', ()))} samples"
        words = kind, problem.inputs, problem.labels, *options.values(), given, drops
        print(seed, manifest["verdict"], *words, sep="; ", flush=True)
    return Outcome(kind, manifest["verdict"], loss / budget, accuracy["drop"] / budget, samples)


def shares(outcomes, accepts):
    """Of the accepted builds, those within the budget; of the comfortable ones, those accepted."""
    right = [x.loss <= TOLERATED for x in outcomes if accepts(x)]
    return right, [accepts(x) for x in outcomes if x.comfortable]


def record(name, outcomes, accepts):
    right, found = shares(outcomes, accepts)
    counts = {"met": len(right), "right": int(sum(right))}
    counts |= {"comfortable": len(found), "found": int(sum(found))}
    common.record("verdicts", (name,), builds=len(outcomes), **counts)


def met(outcome):
    return outcome.verdict == "met"


def main():
    parser = common.parser(__doc__, keep=False)
    parser.add_argument("--builds", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="a line for each build")
    arguments, outcomes = parser.parse_args(), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.builds):
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(outcome(seed, Path(folder), arguments.verbose))

    for kind in KINDS:
        record(kind, [x for x in outcomes if x.kind == kind], met)
    record("all", outcomes, met)
    record("by the measured drop", outcomes, lambda x: x.measured <= 1)
    right, found = map(np.mean, shares(outcomes, met))
    misses = []
    if right < LEAST_RIGHT:
        misses.append(f"Only {right:.1%} of the builds that are met are truly within the budget.")
    if found < LEAST_FOUND:
        misses.append(f"Only {found:.1%} of the comfortable builds are met.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
