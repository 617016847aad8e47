"""A calibrated float graph, from which quantized graphs of any precision are made."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from camshaft.ir import HALF, Graph, Node, ops
from camshaft.passes.weights import is_float_conv
from camshaft.quantize import ranges, scales, weights
from camshaft.quantize.convert import Converted, convert
from camshaft.quantize.ranges import Distribution, Range
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics, joint_bounds, joint_histogram, joint_overshoot
from camshaft.quantize.threads import one_thread
from camshaft.quantize.unquantized import coordinates_after_layers, kept_in_float
from camshaft.targets import Rules

# Hessian-aware rounding leaves about this share of the noise of rounding to nearest.
FEEDBACK_GAIN = 0.25
IN_FP16 = -16  # stands for a width, beside 8 and 16


@dataclass(frozen=True)
class PrecisionPlan:
    """Where a build departs from 8-bit weights and activations."""

    wide: frozenset[Node] = frozenset()  # nodes that work at 16 bits
    wide_tensors: tuple[Node, ...] = ()  # the tensors that gain by it, the noisiest first
    weight_bits: Mapping[Node, int] = field(default_factory=dict)
    sparse: frozenset[Node] = frozenset()  # layers with 2:4 sparse weights
    half: frozenset[Node] = frozenset()  # of the wide nodes, those in FP16
    narrow_inputs: frozenset[Node] = frozenset()  # of the wide layers, those that read 8 bits
    doubled: frozenset[Node] = frozenset()  # and those that are a sum of two, for finer weights


@dataclass(frozen=True)
class RangeChoice:
    method: str
    range: Range
    noise: float


class Quantizer:
    def __init__(
        self,
        graph: Graph,
        statistics: Mapping[Node, Statistics],
        sensitivity: Sensitivity,
        rules: Rules,
    ) -> None:
        self.graph, self.rules = graph, rules
        self.statistics, self.sensitivity = statistics, sensitivity
        in_float, coordinates = kept_in_float(graph, statistics), coordinates_after_layers(graph)
        if 16 not in rules.activation_bits or rules.wide_as_fp16:  # FP16 has only 11 bits
            in_float |= coordinates
        self.nodes = [x for x in scales.integer_nodes(graph, statistics) if x not in in_float]
        self.node_set = frozenset(self.nodes)
        self.always_wide = self.node_set & coordinates
        self.layers = [node for node in self.nodes if is_float_conv(node)]
        dense = (x for x in self.layers if isinstance(x.op, ops.Conv) and x.op.groups == 1)
        self.widening_layers = frozenset(dense if rules.widening_layers else ()) - self.always_wide
        self.weight_noise = cache(self._weight_noise)
        self._choices: dict[frozenset[Node], RangeChoice] = {}

    def convert(self, plan: PrecisionPlan, *, clip: bool = True) -> Converted:
        """Weights are rounded to nearest. Without `clip`, every range is min-max."""
        wide = plan.wide | self.always_wide
        widths = {x: 16 if x in wide else 8 for x in self.nodes if x not in plan.half}
        narrow = plan.narrow_inputs & wide
        groups = scales.share_scales(self.graph, widths, self.statistics, self.rules, narrow)
        choose = (lambda group: self.choice(group).range) if clip else self._bounds
        elements = scales.assign(groups, self.statistics, choose, self.rules)
        for group, fixed in groups:  # its headroom would only cost the 8 bits that are read
            nodes = [node for node, _ in group]
            if group[0][1] == 16 and not fixed and self._is_only_narrowed(nodes, plan):
                elements |= dict.fromkeys(group, scales.element_for(choose(nodes), 16, self.rules))
        widths |= dict.fromkeys(plan.half, IN_FP16)
        elements |= {(node, IN_FP16): HALF for node in self.statistics}
        return convert(
            self.graph, widths, elements, plan.weight_bits, self.rules, narrow, plan.doubled
        )

    def to_half(self) -> Graph:
        return self.convert(PrecisionPlan(self.node_set, half=self.node_set)).graph

    def narrowing_readers(self, group: Collection[Node]) -> set[Node]:
        """The products that read these tensors at 8 bits, even as 16-bit nodes."""
        readers = (x for node in group for x in self.graph.readers[node])
        products = (x for x in readers if isinstance(x.op, ops.MatMul) and x in self.node_set)
        return {x for x in products if self.rules.narrow_products and x.inputs[1] in group}

    def _is_only_narrowed(self, group: Collection[Node], plan: PrecisionPlan) -> bool:
        products = {x for x in self.narrowing_readers(group) if x.inputs[0] not in group}
        readers = {x for node in group for x in self.graph.readers[node] or (None,)}
        return bool(products) and readers.difference(group) <= products - plan.half

    @cached_property
    @one_thread()
    def tensors(self) -> dict[tuple[Node, ...], RangeChoice]:
        """At 8 bits: each group of tensors that share a scale, and its range."""
        found = {}
        widths = dict.fromkeys(self.nodes, 8)
        for slots, fixed in scales.share_scales(self.graph, widths, self.statistics, self.rules):
            group = tuple(node for node, _ in slots)
            if fixed:
                low, high = fixed.real(np.array(fixed.limits)).tolist()
                # A sigmoid's range ends one step short of 1, which is rounding and not clipping.
                (noise,) = self._noises(group, [(low, high + fixed.tensor_scale)])
                found[group] = RangeChoice("fixed", (low, high), noise)
            else:
                found[group] = self.choice(group)
        return found

    @one_thread()
    def choice(self, group: Collection[Node]) -> RangeChoice:
        """Of the methods' proposals, the range that leaves least noise on the outputs."""
        key = frozenset(group)
        if key not in self._choices:
            rounded = self._rounded(group)
            # A camera's values lie on a grid, which min-max meets exactly.
            on_grid = any(map(scales.from_input, group)) and len(rounded) == 1
            data = self._distribution(rounded, self._bounds(group))
            silent = data.bounds[1] - data.bounds[0] < scales.SILENT or not len(data.values)
            proposals = {"min-max": data.bounds}
            if not on_grid and not silent:
                proposals = {name: method(data) for name, method in ranges.METHODS.items()}
            if not silent:
                overshoot = joint_overshoot(self.statistics, group)
                proposals["extrapolated"] = ranges.extrapolated(data, overshoot)
            if any(self.statistics[node].masked for node in group):
                proposals = {name: (data.bounds[0], ends[1]) for name, ends in proposals.items()}
            proposals = {k: x for k, x in proposals.items() if x[0] < x[1] or k == "min-max"}
            noises = self._noises(group, proposals.values())
            options = map(RangeChoice, proposals, proposals.values(), noises)
            self._choices[key] = min(options, key=lambda option: option.noise)
        return self._choices[key]

    def _weight_noise(self, layer: Node, bits: int, sparse: bool = False) -> float:
        """The noise on the outputs that this layer's rounded weights will leave."""
        errors = weights.nearest(layer.inputs[1], bits).scales.astype(np.float64) ** 2 / 12
        if sparse:
            dropped = np.sort(np.abs(layer.inputs[1].value).reshape(len(errors), -1, 4))[..., :2]
            errors = (errors + (dropped**2).mean(axis=(1, 2))) / 2
        return float((errors * self.sensitivity.by_output.get(layer, 0)).sum() * FEEDBACK_GAIN)

    def _bounds(self, group: Iterable[Node]) -> Range:
        return joint_bounds(self.statistics, group)

    def _rounded(self, group: Collection[Node]) -> list[Node]:
        """The members whose values are rounded; the others only pass those values on."""

        def passes_on(node: Node) -> bool:
            inputs_alike = all(x in group or x.constant for x in node.data)
            picks = isinstance(node.op, ops.Movement | ops.Take | ops.GatherElements)
            return picks and inputs_alike and not all(x.constant for x in node.data)

        return [node for node in group if not passes_on(node)]

    def _distribution(self, nodes: list[Node], bounds: Range) -> Distribution:
        values, counts = joint_histogram(self.statistics, nodes)
        response = ranges.response_of(self.graph, nodes[0]) if len(nodes) == 1 else np.positive
        return Distribution(values, counts, bounds, response, self.rules.symmetric_8_bit)

    def _noises(self, group: Collection[Node], proposals: Iterable[Range]) -> list[float]:
        """Clipping counts twice: as measured on a few samples, and as all the samples suggest."""
        tried = [ranges.mirrored(x) if self.rules.symmetric_8_bit else x for x in proposals]
        lows, highs = np.array(tried).T
        steps, total = (highs - lows) / ranges.STEPS, np.zeros(len(tried))
        for node in self._rounded(group):
            bounds = self.statistics[node].bounds
            data = self._distribution([node], bounds).with_tails(self.statistics[node].overshoot)
            gain = self.sensitivity.channels.get(node, np.zeros(1)).sum()
            rounding = np.maximum(data.rounding_error(steps), 1e-300)
            total += gain * steps**2 / 12 * (1 + data.clipping_error(lows, highs) / rounding)
            total += [self.sensitivity.clipping_noise(node, bounds, ends) for ends in tried]
        return [float(noise) for noise in total]
