"""Hot spots: layers that are slow for one reason, and what `camshaft optimize` can do about it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum

from camshaft.backends import Backend
from camshaft.cost.roofline import stored_bytes
from camshaft.cost.work import is_sparse
from camshaft.ir import FLOAT, Graph, Node, ops
from camshaft.passes.rewrites.rewrite import Rewrite, everywhere
from camshaft.quantize.precision import can_be_sparse
from camshaft.results.profile import Advice, LayerProfile
from camshaft.units import format_bytes

LEAST_SHARE = 0.05  # of the time, for a hot spot; of a hot spot's, for a remedy
IDLE = 0.25  # the utilisation below which the MAC array's rate is not what holds a layer back
KINDS_NAMED = 3


@dataclass(frozen=True)
class BuildParameters:
    """What another build could change. `rewrites` gives the source nodes that each would touch."""

    precision: str | None  # None for a model that arrives quantized, and so keeps its numbers
    rewrites: Mapping[str, set[str]] = field(default_factory=dict)
    searched: bool = False
    pruned: bool = False


class Cause(Enum):
    HOST = "off the target"
    WEIGHTS = "waiting for weights"
    SPILLS = "waiting for activations that do not fit in SRAM"
    TRAFFIC = "waiting for activations"
    NO_MACS = "work that has no MACs"
    DEPTHWISE = "depthwise, with the MAC array mostly idle"
    IDLE = "shapes that leave the MAC array mostly idle"
    COMPUTE = "bound by the MAC array"


def rewrites_for(backend: Backend, floats: Graph | None, integers: Graph) -> dict[str, set[str]]:
    """The source nodes whose layers each of the back end's rewrites would change."""
    found: dict[str, set[str]] = {}
    for rewrite in backend.rewrites:
        if (graph := integers if rewrite.exact else floats) and rewrite.name not in found:
            found[rewrite.name] = {name for x in _changed(rewrite, graph) for name in x.sources}
    return found


def _changed(rewrite: Rewrite, graph: Graph) -> Iterable[Node]:
    def outline(node: Node) -> Hashable:
        return node.id, node.op, *(x.shape for x in node.inputs)

    if rewrite.reach:
        return rewrite.reach(graph)
    kept = set(map(outline, rewrite.apply(graph, everywhere).operations))
    return (node for node in graph.operations if outline(node) not in kept)


def hot_spots(
    layers: Mapping[Node, LayerProfile],
    backend: Backend,
    parameters: BuildParameters,
    sram_bytes: int | None,
) -> tuple[Advice, ...]:
    """The largest first. A layer on the host is one however quick it is."""
    total_ms = sum(layer.ms for layer in layers.values()) or 1
    groups: dict[tuple[Cause, str | None], dict[Node, LayerProfile]] = defaultdict(dict)
    for node, layer in sorted(layers.items(), key=lambda item: -item[1].ms):
        groups[_cause(node, layer, sram_bytes), layer.reason][node] = layer
    found = []
    for (cause, reason), group in groups.items():
        share = sum(layer.ms for layer in group.values()) / total_ms
        if share >= LEAST_SHARE or cause is Cause.HOST:
            remedies = dict(_Spot(cause, group, backend, parameters, sram_bytes).remedies())
            advice = Advice(
                layers=tuple(layer.name for layer in group.values()),
                share=share,
                finding=f"{_kinds(group)}: {cause.value}" + (f" ({reason})" if reason else ""),
                remedy=" ".join(remedies.values()) or _IN_THE_MODEL[cause],
                options=tuple(filter(None, remedies)),
            )
            found.append(advice)
    return tuple(sorted(found, key=lambda advice: -advice.share))


def _cause(node: Node, layer: LayerProfile, sram_bytes: int | None) -> Cause:
    if not layer.on_target:
        return Cause.HOST
    if not layer.macs:
        return Cause.NO_MACS
    if layer.bound == "memory":
        if 2 * sum(stored_bytes(x) for x in node.inputs if x.constant) > layer.bytes:
            return Cause.WEIGHTS
        return Cause.SPILLS if sram_bytes and layer.live_bytes > sram_bytes else Cause.TRAFFIC
    if layer.utilisation >= IDLE:
        return Cause.COMPUTE
    return Cause.DEPTHWISE if isinstance(node.op, ops.Conv) and node.op.groups > 1 else Cause.IDLE


def _kinds(group: Mapping[Node, LayerProfile]) -> str:
    """Such as '12 Conv, 3 Add', the slowest kind first."""
    times_ms: dict[str, list[float]] = defaultdict(list)
    for layer in group.values():
        times_ms[layer.op].append(layer.ms)
    kinds = sorted(times_ms, key=lambda op: -sum(times_ms[op]))
    others = sum(len(times_ms[op]) for op in kinds[KINDS_NAMED:])
    named = ", ".join(f"{len(times_ms[op])} {op}" for op in kinds[:KINDS_NAMED])
    return f"{named} and {others} more" if others else named


@dataclass(frozen=True)
class _Spot:
    cause: Cause
    group: Mapping[Node, LayerProfile]
    backend: Backend
    parameters: BuildParameters
    sram_bytes: int | None

    def remedies(self) -> Iterator[tuple[str, str]]:
        """Each is an option of `optimize` and a sentence."""
        if self.cause is Cause.HOST:
            if not self.parameters.precision and self._matters(self._in_float):
                yield "--calibration PATH", "--calibration quantizes what the model left in float."
            return
        if not self.parameters.searched and (search := self._search()):
            yield "--effort normal", f"The search (--effort normal) tries {search}."
        if self.parameters.precision:
            yield from self._numbers()
            if self.cause in _PRUNING_HELPS and not self.parameters.pruned:
                yield "--prune", "--prune removes the channels that matter least."

    def _search(self) -> str:
        tried = [
            f"'{name}'"
            for name, places in self.parameters.rewrites.items()
            if self._matters(x for x in self.group if not places.isdisjoint(x.sources))
        ]
        if self.backend.runtime and self.cause is Cause.SPILLS:
            tried.append(f"tiles that fit in {format_bytes(self.sram_bytes or 0)}")
        return " and ".join(filter(None, [", ".join(tried[:-1]), *tried[-1:]]))

    def _numbers(self) -> Iterator[tuple[str, str]]:
        target, precision = self.backend.target, self.parameters.precision
        wide = (x for x in self.group if x.element.width == 16)
        if precision not in ("w8a8", "w4a8") and self._matters(wide):
            yield "--precision w8a8", "--precision w8a8 narrows them, and costs accuracy."
            return
        quicker = self.cause is Cause.COMPUTE and target.engine.speed.w4a8 > 1
        layers = (x for x in self.group if x.macs and not isinstance(x.op, ops.Opaque))
        full = (x for x in layers if x.inputs[1].element.width >= 8)
        narrows = 4 in target.rules.weight_bits and precision != "w4a8" and self._matters(full)
        if narrows and (quicker or self.cause is Cause.WEIGHTS):
            sentence = "--precision w4a8 halves the weights; auto narrows them within --max-drop."
            yield "--precision w4a8", sentence
        dense = (x for x in self.group if can_be_sparse(x) and not is_sparse(x.inputs[1]))
        if target.rules.sparsity and self.cause in _SPARSE_HELPS and self._matters(dense):
            yield "--sparsity", "--sparsity drops half of the weights, and may need --fine-tune."

    @property
    def _in_float(self) -> Iterator[Node]:
        return (x for x in self.group if x.element == FLOAT and not self.backend.check_support(x))

    def _matters(self, nodes: Iterator[Node]) -> bool:
        whole_ms = sum(layer.ms for layer in self.group.values())
        return sum(self.group[node].ms for node in nodes) > LEAST_SHARE * whole_ms


_SPARSE_HELPS = (Cause.WEIGHTS, Cause.COMPUTE)
_PRUNING_HELPS = (Cause.WEIGHTS, Cause.COMPUTE, Cause.DEPTHWISE)
# Where no option of `optimize` is left, what to change in the network.
_IN_THE_MODEL = {
    Cause.HOST: "Replace the operators that the target lacks. --no-fallback refuses any fallback.",
    Cause.WEIGHTS: "Each weight is fetched and used little, so narrower layers would be quicker.",
    Cause.SPILLS: "Downsample earlier or give these layers fewer channels, so that they fit.",
    Cause.TRAFFIC: "Their time follows the size of their tensors, so downsample earlier.",
    Cause.NO_MACS: "Each is a pass over its tensor: use fewer of them, or at a lower resolution.",
    Cause.DEPTHWISE: "A dense layer in place of a depthwise and a pointwise one may be as quick.",
    Cause.IDLE: "Wider layers at a lower resolution would do more work in the same time.",
    Cause.COMPUTE: "They use the array well, so only a network with fewer MACs is quicker.",
}
