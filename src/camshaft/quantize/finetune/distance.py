"""How far the quantized graph's tensors are from the float graph's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import sqrt

import torch
from torch import Tensor

from camshaft.ir import Graph, Node, ops
from camshaft.passes import output_parts

# An offset to all logits changes no ranking. It still counts a little, as they may be no logits.
OFFSET_SHARE = 0.25
Kinds = tuple[type[ops.Op], ...]
_MIXING = (ops.Conv, ops.ConvTranspose, ops.MatMul, ops.Reduce, ops.AveragePool)


@dataclass(frozen=True)
class Pair:
    """The same tensor in both graphs, or the same part of it."""

    teacher: Node
    student: Node
    span: tuple[int, int, int] | None = None  # axis, start, stop
    ranked: bool = False  # whether what matters is which values are the largest

    def of(self, value: Tensor) -> Tensor:
        if self.span is None:
            return value
        axis, start, stop = self.span
        return value.narrow(axis + 1, start, stop - start)


def output_pairs(teacher: Graph, student: Graph) -> list[Pair]:
    """A pair for each part of each output. An index has no gradient, so its scores stand in."""
    pairs = _inputs_of(teacher, student, ops.ArgMax)
    for name, output in teacher.outputs.items():
        dtype = output.element.dtype
        if dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize <= 2):
            axis, parts = output_parts(output)
            ends = accumulate((part.shape[axis] for part in parts if len(parts) > 1), initial=0)
            whole = Pair(output, student.outputs[name], ranked=len(parts) == 1 and _ranks(output))
            pairs += [replace(whole, span=(axis, *each)) for each in pairwise(ends)] or [whole]
    return pairs


def inner_pairs(teacher: Graph, student: Graph, kinds: Kinds = _MIXING) -> list[Pair]:
    """What each such layer reads. These say far more about a sample than the outputs do."""
    pairs = {pair.teacher: pair for pair in _inputs_of(teacher, student, *kinds)}
    return [pair for pair in pairs.values() if pair.student.element.quantized]


def variances(pairs: Sequence[Pair], batches: Iterable[Mapping[Node, Tensor]]) -> dict[Pair, float]:
    """The variances of the teacher's values. A tensor that does not vary counts by its size."""
    sums = {pair: torch.zeros(3, dtype=torch.float64) for pair in pairs}
    for values in batches:
        for pair, total in sums.items():
            x = pair.of(values[pair.teacher]).double().nan_to_num(0, 0, 0)
            total += torch.stack([x.new_tensor(x.numel()), x.sum(), x.square().sum()]).cpu()
    found = {}
    for pair, total in sums.items():
        _, mean, power = (total / total[0].clamp(min=1)).tolist()
        found[pair] = power - mean**2 if power - mean**2 > 1e-12 * power else power or 1.0
    return found


def errors(
    variance: Mapping[Pair, float], wanted: Mapping[Node, Tensor], found: Mapping[Node, Tensor]
) -> Iterator[Tensor]:
    """For each pair, each sample's root mean square error, in standard deviations."""
    for pair, signal in variance.items():
        target = pair.of(wanted[pair.teacher])
        error = pair.of(found[pair.student]) - target
        if not error.sum().isfinite():
            error = torch.where(target.isfinite(), error.nan_to_num(1e9, 1e9, -1e9), 0)
        rows = error.reshape(len(error), -1)
        if pair.ranked:
            logits = target.nan_to_num(0, 0, 0).reshape(rows.shape)
            yield _ranking_error(logits / signal**0.5, rows / signal**0.5)
        else:
            yield _root_mean_square(rows) / signal**0.5


def projection(
    variance: Mapping[Pair, float], found: Mapping[Node, Tensor], random: torch.Generator
) -> Tensor:
    """A random sum of the outputs, whose gradient's covariance is the error's Hessian."""
    total = torch.zeros(())
    for pair, signal in variance.items():
        rows = pair.of(found[pair.student]).flatten(1).nan_to_num(0, 0, 0) / signal**0.5
        even, likely = torch.randn(2, *rows.shape, generator=random).to(rows.device)
        even /= sqrt(rows.shape[1])
        if pair.ranked:
            shares = rows.detach().softmax(1)
            likely *= shares.sqrt()
            even += likely - shares * likely.sum(1, keepdim=True)
        total = total + (rows * even).sum()
    return total


def paired_nodes(
    teacher: Graph, student: Graph, *kinds: type[ops.Op]
) -> Iterator[tuple[Node, Node]]:
    """Each such node with its quantized form, unless legalizing has put others in its place."""
    for node in teacher.operations:
        if isinstance(node.op, kinds) and (own := student.by_id.get(node.id)) and own.op == node.op:
            yield node, own


def _root_mean_square(rows: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return norms / sqrt(max(rows.shape[1], 1))


def _ranking_error(logits: Tensor, errors: Tensor) -> Tensor:
    """Half for all classes, and half for the likely ones.

    For small errors, the root of twice the KL divergence is their spread under the softmax.
    """
    wanted = logits.double().log_softmax(1)
    divergence = (wanted.exp() * (wanted - (wanted + errors).log_softmax(1))).sum(1)
    even = _root_mean_square(errors - (1 - OFFSET_SHARE) * errors.mean(1, keepdim=True))
    return (even + (2 * divergence).clamp(min=1e-14).sqrt().float()) / 2


def _ranks(output: Node) -> bool:
    """Whether it may be a classifier's logits: one vector, and not from a softmax."""
    node = output.behind(ops.Movement | ops.Convert)
    return output.size == max(output.shape, default=1) > 1 and not isinstance(node.op, ops.Softmax)


def _inputs_of(teacher: Graph, student: Graph, *kinds: type[ops.Op]) -> list[Pair]:
    return [Pair(a.inputs[0], b.inputs[0]) for a, b in paired_nodes(teacher, student, *kinds)]
