"""What --prune gains over our best whole build. Exits with 1 unless three models gain 1.3x.

    python benchmarks/pruning.py [--models NAME ...] [--targets NAME ...] [--ratios SHARE ...]
    python benchmarks/pruning.py --models demo --effort quick --keep build/pruning

It draws accuracy against latency in DIR/MODEL/TARGET-pruning.html, beside Torch-Pruning's
magnitude pruning at each of --ratios. Each of those models is distilled on the same samples for as
long as --prune added to our build, and then gets a default build. `demo` needs no corpus, and is
not recorded.
"""

import common
import onnx
from common import CORPUS, RECIPES, SECOND_RECIPES

import camshaft
from camshaft.compress.order import block_of
from camshaft.data import drop_interval
from camshaft.demo.run import write_demo
from camshaft.demo.scenes import write_scenes
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.formats.onnx import write
from camshaft.report.html import Axis, Chart, Dot, Dots, Page, Rule, Section, render
from camshaft.targets import load_target

GOAL, GOAL_MODELS = 1.3, 3
# To learn from; for the search, if not the recipe's; and, with labels, what neither of those sees.
IMAGENET = "imagenet", "training[:750]", None, "training[750:]", "training_labels.csv"
CAMVID = "camvid", "training[:200]", None, "training[200:]", "training_masks"
# espnet has presumably learned CamVid's training frames, so those say little of fresh ones.
HALVED = "camvid", "training[:200]", "validation[::2]", "validation[1::2]", "validation_masks"
DATA = {"resnet18": IMAGENET, "espnet": HALVED, "twinlitenet": CAMVID, "vit_base": IMAGENET}


def opened(recipe, **options):
    return open_job(*read_recipe(recipe, options), None, Progress())


def unseen_drop(recipe, samples, labels, bundle):
    job = opened(recipe, validation=samples, labels=labels)
    pairs = job.pairs(bundle.run, job.validation, "")
    records = [[job.metric.record(sample, x) for x in outputs] for sample, *outputs in pairs]
    wanted, found = zip(*records, strict=True)
    low, high = drop_interval(job.metric, wanted, found)
    drop = job.metric.score(wanted) - job.metric.score(found)
    return {"unseen_drop": drop, "unseen_low": low, "unseen_high": high}


def peer(recipe, job, output, ratio, target, options, cpu_s):
    """Builds Torch-Pruning's model by our recipe, so that its score is by the same labels."""
    folder = output.with_name(f"{output.name}-magnitude-{ratio}")
    if not common.kept_build(folder / "bundle"):
        import magnitude

        block = block_of(load_target(target))
        graph, steps = magnitude.pruned(job.source.graph, job.learning, ratio, block, cpu_s)
        print(f"Torch-Pruning at {ratio}: {graph.macs:,} MACs, {steps} steps", flush=True)
        folder.mkdir(exist_ok=True)
        onnx.save(write(graph), folder / "model.onnx")
        (folder / "recipe.toml").write_text(_for_model(recipe, job.recipe), "utf-8")
    return common.build(folder / "recipe.toml", target, folder / "bundle", *options).manifest


def _for_model(path, recipe):
    """The recipe's text, for a model.onnx in another folder."""
    paths = {key: getattr(recipe, key) for key in ("calibration", "validation", "labels")}
    moved = [f"{key} = '{x}'" for key, x in {"model": "model.onnx", **paths}.items() if x]
    lines = path.read_text("utf-8").splitlines()
    kept = [x for x in lines if x.partition("=")[0].strip() not in ("model", "output", *paths)]
    return "\n".join([*moved, *kept, ""])


def drawing(title, manifest, peers):
    accuracy, search = manifest.accuracy, manifest.search

    def dots(points):
        return [Dot(x.ms, accuracy.reference - x.drop, x.precision) for x in points]

    theirs = [Dot(x.latency.ms, x.accuracy.result, f"ratio {ratio}") for ratio, x in peers.items()]
    marks = [
        Dots("Camshaft, pruned", dots(x for x in search.front if x.pruned)),
        Dots("Camshaft, whole", dots([search.unpruned]), 1),
        Dots("Torch-Pruning", theirs, 2),
        Rule("budget", y=accuracy.reference - manifest.budgets[0].limit),
    ]
    axes = Axis("Latency, ms"), Axis(accuracy.metric)
    chart = Chart("On the validation samples", *axes, marks, [manifest.latency.source, "measured"])
    sections = [Section("Accuracy against latency", blocks=[chart])]
    return render(Page("Pruning", title, manifest.verdict, "plain", [], sections))


def gain(model, target, root, arguments):
    """Builds, draws and records. Gives the ratio of cycles, if the budget truly holds."""
    recipe, given, unseen = demo_recipe(root) if model == "demo" else corpus_recipe(model)
    output, effort = root / model / f"{target}-pruned", ("--effort", arguments.effort)
    options = [x for key, path in given.items() for x in (f"--{key}", path)]
    built = common.build(recipe, target, output, "--prune", *options, *effort)
    manifest, job, peers = built.manifest, opened(recipe, **given), {}
    for ratio in arguments.ratios:
        whole = common.build(recipe, target, output.with_name(f"{target}-auto"), *effort)
        peers[ratio] = peer(recipe, job, output, ratio, target, effort, built.cpu_s - whole.cpu_s)
    page = drawing(f"{model} on {target}", manifest, peers)
    output.with_name(f"{target}-pruning.html").write_text(page, "utf-8")
    found = {
        "verdict": manifest.verdict,
        "cycles": manifest.latency.cycles,
        "whole_cycles": manifest.search.unpruned.cycles,
        "drop": manifest.accuracy.drop,
        "bound": manifest.accuracy.expected.high,
        "distilled": any("; distilled" in x.detail for x in manifest.accuracy.steps),
        **unseen_drop(recipe, *unseen, camshaft.load(output)),
    }
    report = common.record if model != "demo" and arguments.effort == "normal" else common.show
    report("pruning", (target, model), **found, **built.figures)
    for ratio, x in peers.items():
        lost = manifest.accuracy.reference - x.accuracy.result
        report("pruning_peer", (target, model, str(ratio)), cycles=x.latency.cycles, drop=lost)
    holds = manifest.met and found["unseen_drop"] <= manifest.budgets[0].limit
    return found["whole_cycles"] / found["cycles"] if holds else 0


def corpus_recipe(model):
    folder, *names = DATA[model]
    training, validation, *unseen = (name and CORPUS / "data" / folder / name for name in names)
    given = {"training": training} | ({"validation": validation} if validation else {})
    return (RECIPES | SECOND_RECIPES)[model], given, unseen


def demo_recipe(root):
    recipe = write_demo(folder := root / "demo" / "files")
    write_scenes(folder / "training", 64, 1003)
    write_scenes(folder / "unseen", 64, 1004)
    unseen = folder / "unseen/images", folder / "unseen/masks"
    return recipe, {"training": folder / "training/images"}, unseen


def main():
    parser = common.parser(__doc__)
    common.add_choices(parser, "--models", [*DATA, "demo"], default=list(DATA))
    parser.add_argument("--targets", nargs="+", default=["ethos-u85-512", "sa8775p"])
    parser.add_argument("--ratios", nargs="*", type=float, default=[0.125, 0.25])
    parser.add_argument("--effort", default="normal", help="only `normal` is recorded")
    arguments = parser.parse_args()
    with common.folder(arguments.keep) as root:
        gains = [
            max(gain(x, y, root, arguments) for y in arguments.targets) for x in arguments.models
        ]
    reached, wanted = sum(x >= GOAL for x in gains), min(GOAL_MODELS, len(gains))
    common.exit_with([] if reached >= wanted else [f"{reached} models gain {GOAL}x, not {wanted}."])


if __name__ == "__main__":
    main()
