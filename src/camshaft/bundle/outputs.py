"""Checking the tensors that came back from a board against the test vectors."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.backends.ports import Tensors, unpack
from camshaft.bundle.dumps import Dump, dumps
from camshaft.bundle.inner import Expected, inner_names, inner_values
from camshaft.bundle.names import Names, folded
from camshaft.bundle.store import require_intact
from camshaft.bundle.vectors import INSTRUCTIONS, expected_file, input_file, read_vector
from camshaft.errors import InputError
from camshaft.execute.deviation import are_indices, deviations
from camshaft.ir import Array
from camshaft.results import Manifest, Port
from camshaft.results.measurement import OutputCheck, TensorCheck

# Hardware that rounds in its own way is about as far from our outputs as those are from float.
CLOSE_DB, LEAST_DB, MARGIN_DB = 30.0, 10.0, 6.0
WORST_SHARE = 0.25  # of the range: one wild value hardly shows in a large tensor's noise
EQUAL_INDICES = 98.0


@dataclass(frozen=True)
class Rule:
    least_db: float | None  # None: every bit must be equal

    def __str__(self) -> str:
        if self.least_db is None:
            return "every value must be equal"
        return (
            f"a tensor must be within one step, or within {self.least_db:.0f} dB with no value "
            f"off by {WORST_SHARE:.0%} of its range"
        )

    def check(self, name: str, wanted: Array, found: Array) -> TensorCheck:
        (deviation,) = deviations([(name, None)], [({name: wanted}, {name: found})])
        a, b = wanted.astype(np.float64), found.astype(np.float64)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        worst = float(np.nan_to_num(np.abs(a[differs] - b[differs]), nan=np.inf).max(initial=0))
        if self.least_db is None:
            departs = bool(worst)
        elif are_indices(wanted):
            departs = deviation.agreement < EQUAL_INDICES
        elif wanted.dtype.kind in "iu" and worst <= 1:
            departs = False
        else:
            wild = deviation.max_error > WORST_SHARE or worst == np.inf
            departs = wild or deviation.snr_db < self.least_db
        return TensorCheck(
            name=name,
            values=wanted.size,
            differing=int(differs.sum()),
            max_error=min(worst, 1e30),
            snr_db=deviation.snr_db,
            departs=departs,
        )


def check_outputs(folder: Path, manifest: Manifest, source: Path) -> OutputCheck:
    """Compares a board's tensors with the test vectors. Of several copies, the worst counts."""
    _require_vectors(folder, manifest)
    model, ports = folder / manifest.files.get("compiler_input", ""), manifest.io.outputs
    order = inner_names(model) if "compiler_input" in manifest.files else []
    found, strangers = _matched(dumps(source), manifest, order, alone=source.is_file())
    if not found:
        raise InputError(
            f"{source} holds none of the bundle's tensors. Name the outputs as "
            f"{folder / INSTRUCTIONS} says, such as output-0.raw or {folded(ports[0].name)}.npy."
        )
    outputs = {port.name: port for port in ports}
    expected = {
        port.name: Expected(
            read_vector(folder / expected_file(n), port), port.scale, port.zero_point
        )
        for n, port in enumerate(ports)
    }
    if inner := found.keys() - expected.keys():
        fed = [
            (x, read_vector(folder / input_file(n), x)) for n, x in enumerate(manifest.io.inputs)
        ]
        expected |= inner_values(model, inner, fed)

    rule, names, checks = rule_of(manifest), Names(manifest), []
    for name in (name for name in dict.fromkeys([*order, *outputs]) if name in found):
        wanted, port = expected[name], outputs.get(name)
        copies = [_stored(dump, wanted, port) for dump in found[name]]
        of_copies = (
            max((rule.check(name, wanted.values, x) for x in layouts), key=_merit)
            for layouts in copies
        )
        known = {"is_output": bool(port), "sources": names.sources(name)}
        checks.append(min(of_copies, key=_merit).model_copy(update=known))
    returned = {
        name: [_stored(dump, expected[name], port)[0] for dump in found.get(name, ())]
        for name, port in outputs.items()
    }
    return _verdict(rule, checks, returned).model_copy(update={"ignored": tuple(strangers)})


def check_tensors(wanted: Tensors, found: Tensors, rule: Rule) -> OutputCheck:
    """Compares outputs that are already read, and have the same names and shapes."""
    checks = [
        rule.check(name, values, found[name]).model_copy(update={"is_output": True})
        for name, values in wanted.items()
    ]
    return _verdict(rule, checks, {name: [found[name]] for name in wanted})


def _verdict(
    rule: Rule, checks: list[TensorCheck], returned: dict[str, list[Array]]
) -> OutputCheck:
    """`returned` has the copies of each output."""
    digest = hashlib.sha256()
    for copies in returned.values():
        for content in sorted({(x.astype(np.float64) + 0).tobytes() for x in copies}):
            digest.update(content)
    departed = next((check for check in checks if check.departs), None)
    problems = [_departure(departed, checks)] if departed else []
    problems += [f"the output '{name}' did not come back" for name, x in returned.items() if not x]
    return OutputCheck(
        ok=not problems,
        equal=not problems and not any(check.differing for check in checks if check.is_output),
        rule=str(rule),
        tensors=tuple(checks),
        first_departure=departed.name if departed else None,
        digest=digest.hexdigest()[:16],
        problems=tuple(problems),
    )


def _require_vectors(folder: Path, manifest: Manifest) -> None:
    if "vectors" not in manifest.files:
        raise InputError(
            f"{folder} has no test vectors: it is built for this host, or by an earlier Camshaft. "
            "Verify it without --outputs, or build it again for the board."
        )
    files = [
        *filter(None, [manifest.files.get("compiler_input")]),
        *map(input_file, range(len(manifest.io.inputs))),
        *map(expected_file, range(len(manifest.io.outputs))),
    ]
    require_intact(folder, manifest, files)


def rule_of(manifest: Manifest) -> Rule:
    accuracy = manifest.accuracy
    return rule_for(accuracy.exact and not manifest.fallback, accuracy.steps[-1].worst.snr_db)


def rule_for(exact: bool, own_db: float) -> Rule:
    """`own_db` is the build's own SQNR against the source model."""
    return Rule(None if exact else min(CLOSE_DB, max(LEAST_DB, own_db - MARGIN_DB)))


def _matched(
    found: list[Dump], manifest: Manifest, inner: list[str], alone: bool
) -> tuple[dict[str, list[Dump]], list[str]]:
    """By the tensor's name, with the names that fit none. A node's name means its last tensor."""
    outputs = [port.name for port in manifest.io.outputs]
    loose = {folded(re.sub("[:#][^:#]*$", "", name)): name for name in inner}
    loose |= {folded(f"output-{n}"): name for n, name in enumerate(outputs)}
    loose |= {folded(name): name for name in (*inner, *outputs)}
    exact = {name: name for name in (*inner, *outputs)}
    exact |= {f"output-{n}": name for n, name in enumerate(outputs)}
    inputs = {folded(x) for n, p in enumerate(manifest.io.inputs) for x in (p.name, f"input-{n}")}
    matched, strangers = defaultdict(list), []
    for dump in found:
        fits = [*map(exact.get, dump.names), *(loose.get(folded(name)) for name in dump.names)]
        fits += outputs if alone and len(found) == len(outputs) == 1 else []
        if name := next(filter(None, fits), None):
            matched[name].append(dump)
        elif inputs.isdisjoint(map(folded, dump.names)):
            strangers.append(dump.name)
    return matched, strangers


def _stored(dump: Dump, wanted: Expected, port: Port | None) -> list[Array]:
    """As stored values of the tensor's shape, in each order of axes that the dump may have."""
    dtype, shape = wanted.values.dtype, wanted.values.shape
    padded = port.layout.elements if port and port.layout else None
    values = dump.read(dtype, shape, padded)
    if port and values.shape == (padded,) and values.dtype == dtype:
        return [unpack(port, values)]
    layouts: list[Array] = [values.reshape(shape)]
    if not port and len(shape) == 4:  # an NPU holds images channels-last, whatever the file says
        layouts.append(values.reshape(shape[0], *shape[2:], shape[1]).transpose(0, 3, 1, 2))
    elif port and values.ndim > 1 and values.squeeze().shape != layouts[0].squeeze().shape:
        turned = values.transpose(port.transpose) if values.ndim == len(port.transpose or ()) else 0
        if np.shape(turned) != shape:
            raise InputError(
                f"{dump.path}: '{dump.name}' has the shape {values.shape}, not {shape}. "
                "Save it as the artifact gives it."
            )
        layouts = [np.asarray(turned)]
    if values.dtype.kind == "f" and dtype.kind in "iu" and not dump.is_stored:
        with np.errstate(invalid="ignore", over="ignore"):
            return [
                np.rint(x.astype(np.float64) / wanted.scale + wanted.zero_point) for x in layouts
            ]
    return layouts


def _merit(check: TensorCheck) -> tuple[bool, float, int]:
    return not check.departs, check.snr_db, -check.differing


def _departure(first: TensorCheck, checks: list[TensorCheck]) -> str:
    node = f" (from {', '.join(first.sources[:3])})" if first.sources else ""
    earlier = checks[: checks.index(first)]
    return (
        f"'{first.name}'{node} is the first tensor that departs: {first.differing:,} of "
        f"{first.values:,} values differ, by up to {first.max_error:.3g}"
        + (f", and '{earlier[-1].name}' before it is sound" if earlier else "")
    )
