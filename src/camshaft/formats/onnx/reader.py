"""From an ONNX model to a graph: each node is folded, lowered, expanded or left opaque."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats import qdq
from camshaft.formats.inputs import MALFORMED
from camshaft.formats.onnx import control_flow, floats, protos, runtime, sizes, source
from camshaft.formats.onnx.call import LOWERINGS, NoFormError, OnnxCall, Result
from camshaft.formats.onnx.detections import Detections
from camshaft.formats.onnx.lower import KEEP_CONSTANTS, MOVE_ONLY, input_element, integers
from camshaft.formats.onnx.prepare import prepared
from camshaft.formats.onnx.runtime import name_of, title
from camshaft.formats.onnx.values import Computed, Known, Value, Values, as_output, enter, type_of
from camshaft.formats.onnx.writer import FLOAT_KEY, ROUNDING_KEY
from camshaft.formats.onnx.writer_ops import ROUNDS_ONCE_KEY, SPLINE_KEY
from camshaft.ir import Graph, Node, Rounding, Shape, build, spline, walk
from camshaft.ir.graph import NEW_ID

Scope: TypeAlias = dict[str, Value | Values]

RANDOM = ("Random", "Bernoulli", "Multinomial")


def read(
    model: Path | str | onnx.ModelProto,
    input_shapes: Mapping[str, Shape] = MappingProxyType({}),
    cut: Sequence[str] = (),
) -> Graph:
    if isinstance(model, onnx.ModelProto):
        return _read(prepared(model, cut), input_shapes)
    loaded = source.load(Path(model))
    try:
        return _read(prepared(loaded, cut), input_shapes)
    except InputError as error:
        error.args = (f"{model}: {error}",)
        raise


def _read(model: onnx.ModelProto, input_shapes: Mapping[str, Shape]) -> Graph:
    reader = _Reader(source.opsets(model))
    dtypes = {entry.name: source.edge_dtype(entry) for entry in source.fed_inputs(model)}
    inputs = tuple(
        build.placeholder(name, shape, input_element(model.graph, name, dtypes[name]))
        for name, shape in source.static_shapes(model, input_shapes).items()
    )
    scope: Scope = {node.name: enter(node) for node in inputs}
    reader.named.update(walk(value.held for value in scope.values() if type(value) is Computed))
    outputs = {}
    for entry, value in zip(model.graph.output, reader.graph(model.graph, scope), strict=True):
        if isinstance(value, tuple) or 0 in value.shape:
            raise InputError(f"Output '{entry.name}' is a sequence or empty. Export without it.")
        value = reader.detections.output(entry.name, value)
        if not entry.type.tensor_type.elem_type:
            entry = helper.make_value_info(entry.name, type_of(value))
        (outputs[entry.name],) = reader.with_provenance(
            [as_output(value, source.edge_dtype(entry))], entry.name
        )
    return qdq.absorb(Graph(inputs, outputs, rounding_of(model)))


@dataclass
class _Reader:
    """`within` names the node whose function body is being read."""

    opsets: Mapping[str, int]
    named: set[Node] = field(default_factory=set)
    within: str | None = None
    grown_values: int = 0
    detections: Detections = field(default_factory=Detections)

    def graph(self, graph: onnx.GraphProto, outer: Scope) -> list[Value | Values]:
        weights = {tensor.name: Known(protos.array_of(tensor)) for tensor in graph.initializer}
        weights |= {x.values.name: Known(protos.array_of(x)) for x in graph.sparse_initializer}
        return self.body(graph.node, [entry.name for entry in graph.output], {**outer, **weights})

    def body(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Value | Values]:
        ordered = protos.in_order(nodes, outputs, scope)
        wanted = {*outputs, *(name for node in ordered for name in protos.reads(node))}
        for node in ordered:
            results = self.node(node, scope, tuple(name in wanted for name in node.output))
            if missing := wanted.intersection(node.output) - results.keys():
                raise InputError(f"{title(node)} cannot give its output '{missing.pop()}'.")
            computed = {
                name: self.detections.follow(node, scope, name, x)
                for name, x in results.items()
                if isinstance(x, Computed)
            }
            for tensor in computed.values():
                limits.check_tensor(title(node), tensor.shape)
            named = self.with_provenance(
                [x.held for x in computed.values()], self.within or name_of(node)
            )
            scope |= results
            for (name, tensor), held in zip(computed.items(), named, strict=True):
                scope[name] = replace(tensor, held=held)
        return [scope[name] for name in outputs]

    def with_provenance(self, roots: Sequence[Node], name: str) -> list[Node]:
        """Names the source on all that is new. The roots go together, as they may share nodes."""
        named: dict[Node, Node] = {}
        for node in walk(roots, self.named):
            inputs = tuple(named.get(operand, operand) for operand in node.inputs)
            named[node] = replace(node, inputs=inputs, sources=(name,), id=NEW_ID)
        self.named.update(named.values())
        return [named.get(root, root) for root in roots]

    def node(self, node: onnx.NodeProto, scope: Scope, wanted: tuple[bool, ...]) -> Scope:
        if node.domain == "com.microsoft.nchwc":
            raise InputError(
                f"{title(node)} is laid out for the CPU on which ONNX Runtime optimized the model. "
                "Give the original model, or save it at the level ORT_ENABLE_EXTENDED."
            )
        schema = runtime.schema_of(node, self.opsets)
        if schema and not schema.min_input <= len(node.input) <= schema.max_input:
            raise InputError(f"{title(node)} has the wrong number of inputs. Export it again.")
        operands = {name: scope[name] for name in protos.reads(node)}
        self.detections.check(node, operands)
        tensors = {name: x for name, x in operands.items() if not isinstance(x, tuple)}
        only_tensors = len(tensors) == len(operands)
        floats.refuse_small_floats(node, tensors)
        if schema and only_tensors and operands:
            self.check_results(node, schema, tensors)
        key = ".".join(filter(None, (node.domain, node.op_type)))
        foldable = only_tensors and key not in KEEP_CONSTANTS and not key.startswith(RANDOM)
        if foldable and all(isinstance(x, Known) for x in operands.values()):
            return self.fold(node, tensors)
        try:
            return self.lower(node, key, scope, wanted)
        except NoFormError as error:
            reason = str(error)
        except MALFORMED as error:
            reason = f"its operands are not understood: {error}"
        if not only_tensors:
            raise InputError(f"{title(node)} reads a sequence, and {reason}. Export without it.")
        if all(isinstance(x, Known) for x in operands.values()) and not key.startswith(RANDOM):
            return self.fold(node, tensors)
        if self.within:
            raise NoFormError(f"it is built on {node.op_type}, where {reason}")
        count = partial(control_flow.count, read=read)
        return {**runtime.opaque(node, tensors, self.opsets, reason, count)}

    def check_results(
        self, node: onnx.NodeProto, schema: onnx.defs.OpSchema, operands: Mapping[str, Value]
    ) -> None:
        for shape in sizes.predicted_shapes(node, schema, operands):
            limits.check_tensor(title(node), shape)
            if all(isinstance(x, Known) for x in operands.values()):
                given = sum(limits.values_in(x.shape) for x in operands.values())
                self.grown_values += max(limits.values_in(shape) - given, 0)
                limits.check_growth(title(node), self.grown_values)

    def fold(self, node: onnx.NodeProto, operands: Mapping[str, Value]) -> Scope:
        first = operands.get(node.input[0]) if node.input else None
        if node.op_type not in MOVE_ONLY or not isinstance(first, Known) or first.scale is None:
            return runtime.fold(node, operands, self.opsets)
        # Dequantized weights keep their integers: see where each of their positions goes.
        positions = Known(np.arange(first.stored.size).reshape(first.shape))
        moved = runtime.fold(node, {**operands, node.input[0]: positions}, self.opsets)
        return {name: first.picked(x.stored) for name, x in moved.items() if type(x) is Known}

    def lower(
        self, node: onnx.NodeProto, key: str, scope: Scope, wanted: tuple[bool, ...]
    ) -> Scope:
        inputs = [scope[name] if name else None for name in node.input]
        if any(entry.key == FLOAT_KEY for entry in node.metadata_props):
            inputs[0] = _kept_in_float(inputs[0])
        attributes = {entry.name: protos.attribute_value(entry) for entry in node.attribute}
        if any(entry.key == ROUNDS_ONCE_KEY for entry in node.metadata_props):
            attributes["rounds_once"] = True
        call = OnnxCall(node.op_type, self.opsets[""], inputs, attributes, wanted)
        results: Sequence[Result]
        if key == "If":
            branch = "then_branch" if call.known(0, "cond").array.item() else "else_branch"
            results = self.graph(call.get(branch), scope)
        elif not node.domain and integers.applies(call):
            results = [integers.lower(call)]
        elif key in LOWERINGS:
            result = LOWERINGS[key](call)
            if isinstance(result, Node) and any(x.key == SPLINE_KEY for x in node.metadata_props):
                result = spline.asked_for(result)
            results = result if isinstance(result, list) else [result]
        else:
            return self.expand(node, call)
        if any(wanted[len(results) :]):
            raise NoFormError("one of its optional outputs is used")
        return {
            name: Computed(x, call.value().dtype) if isinstance(x, Node) else x
            for name, x, used in zip(node.output, results, wanted, strict=False)
            if used
        }

    def expand(self, node: onnx.NodeProto, call: OnnxCall) -> Scope:
        """Reads the function by which the standard defines an operator."""
        schema = runtime.schema_of(node, self.opsets)
        function = protos.function_of(schema, node, call) if schema else None
        if schema is None or function is None:
            raise NoFormError("accelerators have no such operator")
        given = {k: v.default_value for k, v in schema.attributes.items() if v.default_value.name}
        given |= {entry.name: entry for entry in node.attribute}
        bound = zip(function.input, call.inputs, strict=False)
        scope = {name: value for name, value in bound if value is not None}
        absent = set(function.input) - scope.keys()
        nodes = [protos.bind(inner, given, absent) for inner in function.node]
        names = zip(node.output, function.output, call.wanted, strict=False)
        outputs = {outer: inner for outer, inner, used in names if used}
        opsets = {**self.opsets, **{x.domain: x.version for x in function.opset_import}}
        inner = replace(self, opsets=opsets, within=self.within or name_of(node))
        return dict(zip(outputs, inner.body(nodes, list(outputs.values()), scope), strict=True))


def _kept_in_float(value: Value | Values | None) -> Value | Values | None:
    return Computed(qdq.barrier(value.node), value.dtype) if isinstance(value, Computed) else value


def rounding_of(model: onnx.ModelProto) -> Rounding:
    rule = {entry.key: entry.value for entry in model.metadata_props}.get(ROUNDING_KEY, "float")
    if rule not in list(Rounding):
        raise InputError(f"The model asks for the unknown rounding '{rule}'. Build it again.")
    return Rounding(rule)
