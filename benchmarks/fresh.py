"""What the suite's default builds lose on data that they never saw. Exits with 1 over the budget.

    python benchmarks/fresh.py [--models NAME ...] [--target NAME] [--keep DIR]

With --keep, it takes the bundles that search.py left in the same folder.
"""

import argparse
import tempfile
from pathlib import Path

import common
from common import CORPUS, RECIPES

import camshaft
from camshaft.data import drop_interval
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe

COCO = "coco/val1000", "coco/val1000_boxes.json"
CAMVID = "camvid/training", "camvid/training_masks"
UNSEEN = {
    "resnet18": ("imagenet/training", "imagenet/training_labels.csv"),
    "espnet": CAMVID,
    "twinlitenet": CAMVID,
    "yolox_nano": COCO,
    "fastestdet": COCO,
}


def unseen_drop(model, bundle):
    """The source's score, the drop and its 95% interval."""
    samples, labels = (CORPUS / "data" / name for name in UNSEEN[model])
    recipe, folder = read_recipe(RECIPES[model], {"validation": samples, "labels": labels})
    job = open_job(recipe, folder, None, Progress())
    pairs = job.pairs(bundle.run, job.validation, "")
    records = [[job.metric.record(sample, x) for x in outputs] for sample, *outputs in pairs]
    wanted, found = zip(*records, strict=True)
    reference = job.metric.score(wanted)
    return reference, reference - job.metric.score(found), drop_interval(job.metric, wanted, found)


def rows(models, target, root, misses):
    for model in models:
        (root / model).mkdir(parents=True, exist_ok=True)
        output = root / model / f"{target}-auto"
        manifest = common.build(RECIPES[model], target, output, reuse=True).manifest
        reference, drop, (low, high) = unseen_drop(model, camshaft.load(output))
        if not manifest.met or manifest.latency.uncosted:
            misses.append(f"{model}: {manifest.verdict}, {manifest.latency.uncosted} uncosted.")
        if drop > manifest.budgets[0].limit:
            misses.append(f"{model} loses {drop:.2f} points on {UNSEEN[model][0]}.")
        accuracy = manifest.accuracy
        figures = accuracy.drop, accuracy.expected.drop, accuracy.expected.high
        unseen = f"{reference:.2f}", f"{drop:z.2f} ({low:z.2f} to {high:z.2f})"
        yield model, manifest.verdict, *(f"{x:z.2f}" for x in figures), UNSEEN[model][0], *unseen


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common.add_choices(parser, "--models", UNSEEN, default=list(UNSEEN))
    parser.add_argument("--target", default="sa8775p")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for bundles")
    arguments, misses = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        found = rows(arguments.models, arguments.target, arguments.keep or Path(scratch), misses)
        heads = "Verdict", "Measured", "Expected", "Bound", "Unseen data", "Source", "Drop there"
        common.print_table((arguments.target, *heads), found)
    common.finish(misses)


if __name__ == "__main__":
    main()
