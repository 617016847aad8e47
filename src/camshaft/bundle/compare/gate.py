"""Every check, and what else differs between the two bundles."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from camshaft.bundle.compare.accuracy import accuracy
from camshaft.bundle.compare.function import function
from camshaft.bundle.compare.latency import latency
from camshaft.bundle.compare.rules import Limits, Side, both, differs, faults, growth, unlike
from camshaft.bundle.measured import is_timed, measurements
from camshaft.bundle.signing import copies_of, trusted
from camshaft.bundle.store import damage, hashed_files, read_manifest
from camshaft.formats.onnx import custom
from camshaft.results import Fallback, Manifest
from camshaft.results.comparison import Check, Comparison
from camshaft.units import format_ms

MEMORIES = {"SRAM": "sram_bytes", "weights": "weight_bytes", "DRAM": "dram_bytes"}
FALLBACKS_NAMED = 10


def compare(
    old: Path, new: Path, limits: Limits, key: Path | None = None, libraries: custom.Libraries = ()
) -> Comparison:
    """It may run both bundles' libraries, so with a key both must be signed."""
    with trusted(old, key) as before, trusted(new, key) as after:
        with custom.using(copies_of(copies_of(libraries, old, before), new, after)):
            result = _compare(before, after, limits)
        return result.model_copy(update={"old": str(old), "new": str(new)})


def _compare(old_folder: Path, new_folder: Path, limits: Limits) -> Comparison:
    old, new = (Side(x, read_manifest(x)) for x in (old_folder, new_folder))
    damaged = [_damage(side) for side in (old, new)]
    checks: tuple[Check, ...] = (
        faults("files", damaged[0], damaged[1], "Each is as it was written."),
        faults("verdict", _unmet(old), _unmet(new), "The new bundle meets its own budgets."),
        faults("artifact", _unsound(old), _unsound(new), "No check of its outputs failed."),
    )
    notes = [f"In the old bundle, {each}" for each in damaged[0]]
    if damaged[1]:
        notes.append("A damaged bundle is compared no further. Copy or build it again.")
    else:
        timing, remarks = latency(old, new, limits)
        notes += remarks
        checks = (
            accuracy(old, new, limits),
            timing,
            *_memories(old.manifest, new.manifest, limits),
            _fallbacks(old.manifest, new.manifest, limits),
            function(old, new, limits),
            *checks,
        )
    return Comparison(
        old=str(old_folder),
        new=str(new_folder),
        ok=not any(check.failed for check in checks),
        checks=checks,
        notes=(*notes, *_differences(old.manifest, new.manifest)),
    )


def _memories(old: Manifest, new: Manifest, limits: Limits) -> Iterator[Check]:
    kinds = [each.target_definition.get("backend") for each in (old, new)]
    basis = f"As built: {both(old.memory.method, new.memory.method)}."
    for name, key in MEMORIES.items():
        before, after = getattr(old.memory, key), getattr(new.memory, key)
        if before is None or after is None:
            continue
        check = growth(name, "bytes", before, after, limits.growth, basis)
        why = "the back ends {} and {} count memory differently".format(*kinds)
        yield check if kinds[0] == kinds[1] else unlike(check, why, limits)


def _fallbacks(old: Manifest, new: Manifest, limits: Limits) -> Check:
    added = _new_fallbacks(old, new)
    named = [f"'{x.node}' ({x.op}): {x.reason}" for x in added[:FALLBACKS_NAMED]]
    if len(added) > len(named):
        named.append(f"and {len(added) - len(named)} more")
    return Check(
        name="fallbacks",
        unit="nodes",
        old=len(old.fallback),
        new=len(new.fallback),
        change=len(new.fallback) - len(old.fallback),
        limit=None if limits.allow_fallbacks else 0,
        outcome="regressed" if added and not limits.allow_fallbacks else "ok",
        basis=f"New on the host: {'; '.join(named)}." if added else "Nothing is new on the host.",
    )


def _new_fallbacks(old: Manifest, new: Manifest) -> list[Fallback]:
    """Another export may rename its nodes, so there a node that left stands for one of its kind."""
    olds, news = ({(x.node, x.op) for x in each.fallback} for each in (old, new))
    renamed = Counter(op for _, op in olds - news if differs(old, new, "model"))
    added = []
    for each in new.fallback:
        if (each.node, each.op) not in olds:
            renamed[each.op] -= 1
            if renamed[each.op] < 0:
                added.append(each)
    return added


def _damage(side: Side) -> list[str]:
    return [f"{each}." for each in damage(side.folder, side.manifest, hashed_files(side.manifest))]


def _unmet(side: Side) -> list[str]:
    """The slowest run on a board decides in place of the build's own."""
    manifest, found = side.manifest, []
    runs = measurements(side.folder, manifest)
    slowest_ms = max(
        (x.frame_ms for run in runs if (x := run.of_frame(manifest.latency))), default=0
    )
    for budget in manifest.budgets:
        of_latency = budget.name == "max_latency"
        if of_latency and slowest_ms > budget.limit:
            found.append(f"On a board it takes {format_ms(slowest_ms)}, over its max_latency.")
        elif not budget.met and not (of_latency and is_timed(manifest, runs)):
            name = f"budget for '{budget.slice}'" if budget.slice else budget.name
            found.append(" ".join((f"Its {name} is {budget.verdict}.", *budget.doubts)))
    if not manifest.met and all(budget.met for budget in manifest.budgets):
        found.append("Its build is not met.")
    return found


def _unsound(side: Side) -> list[str]:
    """The score may be the simulator's, which cannot show an artifact that is wrong."""
    found = [] if side.manifest.sound else ["The artifact failed its check in the build."]
    if any(x.outputs and not x.outputs.ok for x in measurements(side.folder, side.manifest)):
        found.append("Its outputs failed their check on a board.")
    return found


def _differences(old: Manifest, new: Manifest) -> Iterator[str]:
    facts = {
        "target": [x.target for x in (old, new)],
        "compiler": [f"{x.compiler.name} {x.compiler.version}" for x in (old, new)],
        "version of Camshaft": [x.camshaft_version for x in (old, new)],
        "precision": [x.precision.name for x in (old, new)],
    }
    for what, (before, after) in facts.items():
        if before != after:
            yield f"The {what} was {before}, and is {after}."
    if old.target == new.target and old.target_definition != new.target_definition:
        yield "The target's definition differs, which may move the estimates by itself."
    given = {
        "model": "source model differs",
        "calibration": "calibration samples differ",
        "validation": "validation samples differ",
        "labels": "labels differ",
    }
    yield from (f"The {words}." for what, words in given.items() if differs(old, new, what))
    ports = [[(p.dtype, p.shape) for p in (*x.io.inputs, *x.io.outputs)] for x in (old, new)]
    if ports[0] != ports[1]:
        yield "The artifact's inputs or outputs differ in type or shape: its caller must change."
