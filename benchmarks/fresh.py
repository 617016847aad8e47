"""What the suite's default builds lose on data that they never saw. Exits with 1 over the budget.

    python benchmarks/fresh.py [--models NAME ...] [--target NAME] [--keep DIR]

With --keep, it takes the bundles that search.py or build_time.py left in the same folder.
"""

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


def model_misses(model, target, root):
    output = root / model / f"{target}-auto"
    built = common.build(RECIPES[model], target, output)
    manifest, accuracy = built.manifest, built.manifest.accuracy
    reference, drop, (low, high) = unseen_drop(model, camshaft.load(output))
    common.record(
        "fresh",
        (target, model),
        verdict=manifest.verdict,
        measured=accuracy.drop,
        expected=accuracy.expected.drop,
        bound=accuracy.expected.high,
        data=UNSEEN[model][0],
        reference=reference,
        drop=drop,
        low=low,
        high=high,
        **built.figures,
    )
    if not manifest.met or manifest.latency.uncosted:
        yield f"{model}: {manifest.verdict}, {manifest.latency.uncosted} uncosted."
    if drop > manifest.budgets[0].limit:
        yield f"{model} loses {drop:.2f} points on {UNSEEN[model][0]}."


def main():
    parser = common.parser(__doc__, UNSEEN)
    parser.add_argument("--target", default="sa8775p")
    arguments, misses = parser.parse_args(), []
    with common.folder(arguments.keep) as root:
        for model in arguments.models:
            misses += model_misses(model, arguments.target, root)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
