"""The CPU time of default builds, against another commit's. Exits with 1 if a goal is missed.

    python benchmarks/build_time.py [--against COMMIT_OR_CHECKOUT] [--keep DIR]
        [--models NAME ...] [--targets NAME ...] [--sides this other]

Each build has an empty cache, and its time includes every process that it starts. With --keep, a
build that is there is not run again, so the run can be done in parts; search.py and fresh.py take
this checkout's bundles from the same folder. The other side runs on this side's dependencies.
"""

import compileall
import subprocess
from pathlib import Path
from statistics import geometric_mean

import common
import figures
from common import RECIPES

BASELINE = "f35f165"
TARGETS = ("sa8775p", "ethos-u65-512")
SIDES = ("other", "this")
MOST_CPU_RATIO = 1 / 3  # of the baseline's time
MOST_LATENCY_RATIO = 1.02


def other_code(against, root):
    """The code of a checkout, or of a commit of this one."""
    if (source := Path(against).resolve() / "src").is_dir():
        return common.Code(source, figures.commit_of(source))
    if not (commit := figures.git(common.ROOT, "rev-parse", "--short=7", f"{against}^{{commit}}")):
        common.exit_with([f"{against} is neither a checkout nor a commit of this one."])
    (folder := root / "checkouts" / commit).mkdir(parents=True, exist_ok=True)
    parts = "src", "benchmarks/suite"
    archive = subprocess.check_output(["git", "-C", common.ROOT, "archive", commit, *parts])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    if not (folder / "examples").exists():  # where resnet18's recipe finds its model
        (folder / "examples").symlink_to(common.ROOT / "examples")
    return common.Code(folder / "src", commit)


def side_figures(built, prefix=""):
    manifest = built.manifest
    found = {
        "cpu_s": built.cpu_s,
        "ms": manifest.latency.ms,
        "drop": manifest.accuracy.drop,
        "verdict": manifest.verdict,
    }
    return {prefix + name: figure for name, figure in found.items()}


def pairs(arguments, other, root):
    """Builds the sides that were asked for, and gives each case that has both."""
    for target in arguments.targets:
        for model in arguments.models:
            bundles = {
                "other": (root / model / f"{target}-at-{other.commit}", other),
                "this": (root / model / f"{target}-auto", common.THIS),
            }
            for side in arguments.sides:
                output, code = bundles[side]
                # An older commit has recipes of its own, and may not know the keys of ours.
                theirs = other.source.parent / "benchmarks" / "suite" / RECIPES[model].name
                recipe = theirs if side == "other" else RECIPES[model]
                built = common.build(recipe, target, output, code=code)
                common.show("build", (built.commit, target, model), **side_figures(built))
            before, after = (common.kept_build(bundles[side][0]) for side in SIDES)
            if before and after:
                yield target, model, before, after


def main():
    parser = common.parser(__doc__, RECIPES)
    parser.add_argument("--against", default=BASELINE, help="a commit, or a checkout's folder")
    common.add_choices(parser, "--targets", TARGETS, default=TARGETS)
    common.add_choices(parser, "--sides", SIDES, default=SIDES)
    arguments, ratios, misses = parser.parse_args(), [], []
    with common.folder(arguments.keep) as root:
        other = other_code(arguments.against, root)
        for code in (other, common.THIS):  # or the first build would pay for it
            compileall.compile_dir(code.source, quiet=1)
        for target, model, before, after in pairs(arguments, other, root):
            if before.machine != after.machine:
                misses.append(f"{model} for {target}: the sides were built on unlike machines.")
                continue
            found = after.figures | side_figures(after) | side_figures(before, "other_")
            common.record("build_time", (other.commit, target, model), **found)
            ratios.append((after.cpu_s / before.cpu_s, found["ms"] / found["other_ms"]))
            if before.manifest.met and not after.manifest.met:
                misses.append(f"{model} for {target}: its verdict is {after.manifest.verdict}.")
    if ratios:
        cpu, latency = map(geometric_mean, zip(*ratios, strict=True))
        print(f"Means of {len(ratios)}: {cpu:.3f} of the CPU time, {latency:.3f} of the latency.")
        if other.commit == BASELINE and cpu > MOST_CPU_RATIO:
            misses.append(f"The builds take {cpu:.2f} of the CPU time, over {MOST_CPU_RATIO:.2f}.")
        if latency > MOST_LATENCY_RATIO:
            misses.append(f"Their latency is {latency - 1:.1%} longer.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
