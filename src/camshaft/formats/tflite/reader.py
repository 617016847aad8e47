"""Reading a TFLite model into a graph.

Each operator is lowered by its entry in `OPERATORS`. LiteRT works out those that read only
constants, and whatever is left becomes an Opaque node that LiteRT will run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats.inputs import MALFORMED, check_fit, check_names, needs_a_shape
from camshaft.formats.tflite import flatbuffer, lower_integers, state, workload
from camshaft.formats.tflite.call import OPERATORS, TfliteCall
from camshaft.formats.tflite.cut import load
from camshaft.formats.tflite.flatbuffer import (
    Model,
    Tensor,
    UnsupportedError,
    Value,
    element_of,
    listed,
    text,
)
from camshaft.formats.tflite.runtime import LiteRt, edge_names
from camshaft.ir import (
    Array,
    Element,
    Graph,
    Node,
    Rounding,
    Shape,
    build,
    exact,
    ops,
    walk,
    with_provenance,
)

MOST_TRIPS = 4096  # of all the loops that are unrolled
# Which operand holds the sizes that the result grows by.
SIZED_BY = {"FILL": 0, "BROADCAST_TO": 1, "TILE": 1, "ONE_HOT": 1, "SCATTER_ND": 2}
SIZED_BY |= {"RESIZE_BILINEAR": 1, "RESIZE_NEAREST_NEIGHBOR": 1, "SPARSE_TO_DENSE": 1}

_COMPILED = "Give the model as it was before that compiler ran."
_AFTERWARDS = "End the model before it with --cut, and run it afterwards."
_STATE = "Export the model with its state as an input and an output."
REFUSED = {
    "ethos-u": f"the model was already compiled by Vela. {_COMPILED}",
    "edgetpu-custom-op": f"the model was already compiled for the Edge TPU. {_COMPILED}",
    **dict.fromkeys(("WHERE", "UNIQUE"), f"its output's size depends on the data. {_AFTERWARDS}"),
    **dict.fromkeys(
        ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"),
        "it draws random numbers. Export the model for inference, or feed them as an input.",
    ),
}

Subgraph: TypeAlias = Any


class _RefusedError(Exception):
    """An operator cannot be taken in any form. The message has the cause and the fix."""


def declared_inputs(path: str | Path, cut: Sequence[str] = ()) -> dict[str, tuple[int | None, ...]]:
    """Each input's shape, with None for a dynamic size."""
    return _declared(load(Path(path), cut).subgraphs[0])


def read(
    path: str | Path, input_shapes: Mapping[str, Shape] | None = None, cut: Sequence[str] = ()
) -> Graph:
    """Reads a TFLite file. `input_shapes` fixes dynamic sizes; a dynamic batch is otherwise 1."""
    model = load(Path(path), cut)
    main = model.subgraphs[0]
    input_tensors, output_tensors = _edges(main, "input"), _edges(main, "output")
    reader = _Reader(model, path)
    try:
        shapes = _fix_shapes(_declared(main), input_shapes or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    try:
        inputs = [build.placeholder(k, shapes[k], element_of(x)) for k, x in input_tensors.items()]
        reader.known.update(inputs)
        results = zip(output_tensors.items(), reader.run(main, inputs), strict=True)
        outputs = {name: reader.at_edge(tensor, value) for (name, tensor), value in results}
    except UnsupportedError as error:
        raise InputError(f"{path}: {error}. Export it with float or 8-bit tensors.") from None
    graph = Graph(tuple(inputs), outputs)
    integer = any(node.element.quantized for node in graph.nodes)
    return replace(graph, rounding=Rounding.TFLITE) if integer else graph


def _edges(subgraph: Subgraph, side: str) -> dict[str, Tensor]:
    tensors = [subgraph.tensors[index] for index in listed(getattr(subgraph, f"{side}s"))]
    return dict(zip(edge_names((text(x.name) for x in tensors), side), tensors, strict=True))


def _declared(subgraph: Subgraph) -> dict[str, tuple[int | None, ...]]:
    return {
        name: tuple(
            None if size < 0 else size for size in listed(x.shapeSignature) or listed(x.shape)
        )
        for name, x in _edges(subgraph, "input").items()
    }


def _fix_shapes(
    declared: Mapping[str, tuple[int | None, ...]], given: Mapping[str, Shape]
) -> dict[str, Shape]:
    check_names(given, declared)
    shapes = {}
    for name, sizes in declared.items():
        described = str(list(sizes)).replace("None", "?")
        batched = [1 if size is None and axis == 0 else size for axis, size in enumerate(sizes)]
        if name not in given and None in batched:
            raise needs_a_shape(name, f"the dynamic shape {described}", batched)
        shape = tuple(given.get(name, [size or 0 for size in batched]))
        shapes[name] = check_fit(name, sizes, described, shape)
    return shapes


class _Reader:
    def __init__(self, model: Model, path: str | Path) -> None:
        self.model = model
        self.path = path
        self.known: set[Node] = set()
        self._converted: dict[tuple[Node, Element], Node] = {}
        self._variables: dict[str, Value] = {}
        self._state: set[Tensor] = set()
        self._initialising = False
        self._operators = self._trips = self._depth = 0
        self._flow: dict[str, Callable[[TfliteCall], Sequence[Value]]] = {
            "ASSIGN_VARIABLE": self._assign_variable,
            "CALL_ONCE": self._call_once,
            "IF": self._if,
            "READ_VARIABLE": self._read_variable,
            "STABLEHLO_COMPOSITE": self._composite,
            "VAR_HANDLE": self._variable_handle,
            "WHILE": self._while,
        }

    def run(self, subgraph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        tensors = subgraph.tensors
        values = dict(zip(listed(subgraph.inputs), inputs, strict=True))

        def value(index: int) -> Value | None:
            if index in values:
                return values[index]
            return flatbuffer.stored_values(self.model, tensors[index])

        for position, operator in enumerate(subgraph.operators or ()):
            op_type = flatbuffer.operator_name(self.model, operator)
            made = listed(operator.outputs)
            name = (text(tensors[made[0]].name) if made else "") or f"{op_type}_{position}"
            title = f"{self.path}: node '{name}' ({op_type})"
            self._operators += 1
            limits.check_nodes(self._operators)
            try:
                call = TfliteCall(
                    op_type,
                    operator,
                    [None if i < 0 else (tensors[i], value(i)) for i in listed(operator.inputs)],
                    [tensors[index] for index in made],
                    [tensors[index] for index in listed(operator.intermediates)],
                    self._convert,
                )
                _check_sizes(title, call)
                results = self._lower(call)
                for result in results:
                    limits.check_tensor(title, result.shape)
                values.update(zip(made, self._with_provenance(results, name), strict=True))
            except _RefusedError as error:
                raise InputError(f"{title}: {error}") from None
            except (UnsupportedError, *MALFORMED) as error:
                raise InputError(f"{title}: {error}. Check the model and its shapes.") from None
        outputs = [value(index) for index in listed(subgraph.outputs)]
        if any(output is None for output in outputs):
            raise InputError(f"{self.path}: nothing computes one of its outputs. Export it again.")
        return [output for output in outputs if output is not None]

    def at_edge(self, tensor: Tensor, value: Value) -> Node:
        """A value in the type that the model declares for it."""
        if isinstance(value, Node):
            return self._convert(value, element_of(tensor))
        return build.constant(value, element_of(tensor))

    def _convert(self, x: Node, element: Element) -> Node:
        if x.element == element:
            return x
        if (x, element) not in self._converted:
            plain = exact.is_plain_integer(element) and not x.element.quantized
            made = exact.from_floats(x, element) if plain else build.convert(x, element)
            if x in self.known:
                made = (
                    with_provenance(made, x.sources, self.known) if made not in self.known else made
                )
                self.known.update(walk([made], self.known))
            self._converted[x, element] = made
        return self._converted[x, element]

    def _with_provenance(self, results: Sequence[Value], name: str) -> list[Value]:
        named = [
            with_provenance(x, [name], self.known) if isinstance(x, Node) else x for x in results
        ]
        self.known.update(walk((x for x in named if isinstance(x, Node)), self.known))
        return named

    def _lower(self, call: TfliteCall) -> Sequence[Value]:
        if call.op_type in REFUSED:
            raise _RefusedError(REFUSED[call.op_type])
        if state.carries_state(call, self._state):
            raise _RefusedError(
                "it keeps its state in a variable from one call to the next, which a build would "
                f"forget. {_STATE} Name the two under [state] in the recipe."
            )
        self._state.update(state.variables(call))
        if call.op_type in self._flow:
            return self._flow[call.op_type](call)
        if not any(isinstance(value, Node) for value in call.values):
            return self._litert(call, self._alone(call))
        try:
            if call.op_type not in OPERATORS:
                raise UnsupportedError("Camshaft has no form for this operator")
            lowering = OPERATORS[call.op_type]
            results = lower_integers.lower(call) if lower_integers.applies(call) else lowering(call)
        except UnsupportedError as reason:
            return self._opaque(call, str(reason))
        return [results] if isinstance(results, Node | np.ndarray) else results

    def _alone(self, call: TfliteCall, output_shapes: Sequence[Shape] = ()) -> bytes:
        return flatbuffer.one_operator_model(
            self.model, call.operator, call.inputs, call.outputs, call.intermediates, output_shapes
        )

    def _litert(self, call: TfliteCall, model: bytes, feeds: Sequence[Array] = ()) -> list[Array]:
        try:
            return LiteRt(model).run_in_order(feeds)
        except (ValueError, RuntimeError) as error:
            said = str(error).strip().splitlines()[0].rstrip(".")
            raise _RefusedError(
                f"neither Camshaft nor LiteRT can run it ({said}). "
                "Export the model with builtin operators and fixed sizes only."
            ) from None

    def _opaque(self, call: TfliteCall, reason: str) -> list[Node]:
        """A trial run gives the shapes: those in the file may be missing, or for other inputs."""
        inputs = tuple(
            self.at_edge(entry[0], entry[1])
            for entry in call.inputs
            if entry is not None and isinstance(entry[1], Node)
        )
        zeros = [np.zeros(x.shape, x.element.dtype) for x in inputs]
        shapes = [result.shape for result in self._litert(call, self._alone(call), zeros)]
        model = self._alone(call, shapes)
        work = workload.count(model)
        return [
            Node(
                ops.Opaque("tflite", call.op_type, model, i, shapes[i], reason, work),
                inputs,
                element_of(x),
            )
            for i, x in enumerate(call.outputs)
        ]

    def _inline(self, index: int, inputs: Sequence[Value]) -> list[Value]:
        self._depth += 1
        limits.check_nesting(self._depth)
        results = self.run(self.model.subgraphs[index], inputs)
        self._depth -= 1
        return results

    def _composite(self, call: TfliteCall) -> Sequence[Value]:
        return self._inline(call.operator.builtinOptions2.decompositionSubgraphIndex, call.values)

    def _if(self, call: TfliteCall) -> Sequence[Value]:
        condition, *inputs = call.values
        branch = "thenSubgraphIndex" if _decided(condition) else "elseSubgraphIndex"
        return self._inline(call.option(branch), inputs)

    def _while(self, call: TfliteCall) -> Sequence[Value]:
        carried = call.values
        while self._trips <= MOST_TRIPS:
            if not _decided(*self._inline(call.option("condSubgraphIndex"), carried)):
                return carried
            self._trips += 1
            carried = self._inline(call.option("bodySubgraphIndex"), carried)
        raise _RefusedError(
            f"the model loops over {MOST_TRIPS} times. Export one step of it as the model."
        )

    def _call_once(self, call: TfliteCall) -> Sequence[Value]:
        self._initialising = True
        self._inline(call.option("initSubgraphIndex"), [])
        self._initialising = False
        return []

    def _variable_handle(self, call: TfliteCall) -> Sequence[Value]:
        return [np.array(f"{text(call.option('container'))}/{text(call.option('sharedName'))}")]

    def _assign_variable(self, call: TfliteCall) -> Sequence[Value]:
        if not self._initialising:
            raise _RefusedError(f"the model changes a variable as it runs. {_STATE}")
        handle, value = call.values
        self._variables[str(handle)] = value
        return []

    def _read_variable(self, call: TfliteCall) -> Sequence[Value]:
        (handle,) = call.values
        if str(handle) not in self._variables:
            raise _RefusedError(f"it reads a variable that has no fixed value. {_STATE}")
        return [self._variables[str(handle)]]


def _check_sizes(title: str, call: TfliteCall) -> None:
    """The shapes in the file need not be those that its operands ask for."""
    if call.op_type in SIZED_BY and not isinstance(x := call.values[SIZED_BY[call.op_type]], Node):
        limits.check_growth(title, limits.values_in(x.ravel().tolist()))


def _decided(condition: Value) -> bool:
    if isinstance(condition, Node):
        raise _RefusedError(
            "its condition depends on the input. Export the model without this control flow."
        )
    return bool(condition.item())
