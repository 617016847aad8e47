"""What --fine-tune wins back on sa8775p. Exits with 1 if a goal is missed.

    python benchmarks/training.py [--models NAME ...] [--builds NAME ...] [--steps N] [--keep DIR]

The builds learn from ImageNet's training and calibration images, and are given no validation
samples. So neither training nor the search has seen the 500 on which they are then scored.
"""

import shutil

import common
import numpy as np
from common import CORPUS, RECIPES, SECOND_RECIPES

import camshaft
from camshaft.data import drop_interval

TARGET = "sa8775p"
BUILDS = {
    "w8a8": ("--precision", "w8a8"),
    "w4a8": ("--precision", "w4a8"),
    "sparse": ("--precision", "w8a8", "--sparsity"),
}
MODELS = {"resnet18": tuple(BUILDS), "efficientnet_b0": ("w4a8",)}
MOST_DROP = {"resnet18": 0.7, "efficientnet_b0": 2.0}  # at w4a8
LEAST_AGREEMENT = {"resnet18": 95.0}
MOST_WALL_S = 3600


def unscored_recipe(model, job, root):
    """The suite's recipe without its validation samples."""
    lines = (RECIPES | SECOND_RECIPES)[model].read_text("utf-8").splitlines()
    left_out = ("model", "validation", "labels")
    kept = [x for x in lines if x.partition("=")[0].strip() not in left_out]
    path = root / f"{model}-unscored.toml"
    path.write_text("\n".join([f"model = '{job.recipe.model}'", *kept, ""]), "utf-8")
    return path


def training_images(root):
    (folder := root / "training-images").mkdir(exist_ok=True)
    for name in ("training", "calibration"):
        for path in (CORPUS / "data/imagenet" / name).iterdir():
            shutil.copyfile(path, folder / f"{name}-{path.name}")
    return folder


def scores(job, bundle):
    """Top-1, and how near the logits are to the float model's, which moves far less by chance."""
    pairs = list(job.pairs(bundle.run, job.validation, ""))
    records = [[job.metric.record(sample, x) for x in outputs] for sample, *outputs in pairs]
    both = list(zip(*records, strict=True))
    reference, points = map(job.metric.score, both)
    low, high = drop_interval(job.metric, *both, job.validation.blocks)
    wanted, found = (np.concatenate([y for x in pairs for y in x[i].values()]) for i in (1, 2))
    return {
        "points": points,
        "drop": round(reference - points, 9),
        "drop_low": low,
        "drop_high": high,
        "agreement": 100 * float(np.mean(wanted.argmax(1) == found.argmax(1))),
        "sqnr_db": float(10 * np.log10(wanted.var() / np.mean((found - wanted) ** 2))),
    }


def measure(model, names, steps, root):
    """Records each build, untrained and trained, and gives their figures."""
    job, rows = common.open_recipe(model), {}
    recipe = unscored_recipe(model, job, root)
    training = "--fine-tune", steps, "--training", training_images(root)
    for name in names:
        for kind in ("untrained",) if name == "w8a8" else ("untrained", "trained"):
            count = steps if kind == "trained" else 0
            output = root / model / f"{TARGET}-{name}-unscored-{count}"
            built = common.build(
                recipe, TARGET, output, *BUILDS[name], *(training if count else ())
            )
            rows[name, kind] = scores(job, camshaft.load(output)) | {"steps": count} | built.figures
            common.record("training", (model, name, kind), **rows[name, kind])
    return rows


def misses(model, rows):
    if row := rows.get(("w4a8", "trained")):
        if row["drop"] > MOST_DROP[model]:
            yield f"w4a8 loses {row['drop']:.1f} points, over {MOST_DROP[model]}"
        if row["agreement"] < LEAST_AGREEMENT.get(model, 0):
            yield f"w4a8 agrees on {row['agreement']:.1f}%, under {LEAST_AGREEMENT[model]}"
    keys = ("w8a8", "untrained"), ("sparse", "untrained"), ("sparse", "trained")
    if all(key in rows for key in keys):
        dense, sparse, trained = (rows[key]["points"] for key in keys)
        if round(2 * trained - dense - sparse, 9) < 0:
            yield f"training wins back {trained - sparse:.1f} of sparsity's {dense - sparse:.1f}"
    for key, row in rows.items():
        if row["wall_s"] > MOST_WALL_S:
            yield f"{' '.join(key)} takes {row['wall_s']:.0f} s, over {MOST_WALL_S}"


def main():
    parser = common.parser(__doc__, MODELS)
    common.add_choices(parser, "--builds", BUILDS, default=list(BUILDS))
    parser.add_argument("--steps", type=int, default=40, help="of --fine-tune")
    arguments, found = parser.parse_args(), []
    with common.folder(arguments.keep) as root:
        for model in arguments.models:
            names = [name for name in MODELS[model] if name in arguments.builds]
            rows = measure(model, names, arguments.steps, root)
            found += (f"{model}: {miss}." for miss in misses(model, rows))
    common.exit_with(found)


if __name__ == "__main__":
    main()
