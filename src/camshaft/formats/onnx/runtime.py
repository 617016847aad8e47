"""Handing one node to ONNX Runtime: now, to fold it, or whenever the graph runs."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from threading import Timer
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats.onnx import custom
from camshaft.formats.onnx.sizes import subgraphs
from camshaft.formats.onnx.source import OLDEST_OPSET, is_plain
from camshaft.formats.onnx.values import Computed, Known, Value, Values, enter, leave, type_of
from camshaft.ir import Array, Node, ops, plain
from camshaft.ir.workload import Workload

IR_VERSION = 10
SIZED_BY_DATA = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
COORDINATES = {"DeformConv": 2, "GridSample": 1, "MaxRoiPool": 1, "RoiAlign": 1}  # their input


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return None


def fold(
    node: onnx.NodeProto, operands: Mapping[str, Value], opsets: Mapping[str, int]
) -> dict[str, Value | Values]:
    """The outputs of a node whose operands are all known."""
    model = _alone(node, operands, opsets)
    try:
        results = _run(model, {})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        if subgraphs(node):  # which the evaluator below would run with no limit
            raise _cannot_run(node, error) from error
        # It lacks the newest opsets, and many operators on the rarer types.
        from onnx.reference import ReferenceEvaluator

        try:
            results = ReferenceEvaluator(model).run(None, {})
        except Exception:
            raise _cannot_run(node, error) from error
    return {
        entry.name: tuple(map(Known, x)) if isinstance(x, list) else Known(np.asarray(x))
        for entry, x in zip(model.graph.output, results, strict=False)
    }


def opaque(
    node: onnx.NodeProto,
    operands: Mapping[str, Value],
    opsets: Mapping[str, int],
    reason: str,
    count: Callable[[onnx.ModelProto], Workload],
) -> dict[str, Value]:
    """The node's outputs, left to the host. Trial runs give their shapes and prove that it runs."""
    fed = {name: value for name, value in operands.items() if isinstance(value, Computed)}
    model = _alone(node, operands, opsets)
    if node.op_type in SIZED_BY_DATA or _sized_by_operands(model, opsets):
        raise sized_by_data(node)
    first, *others = _trials(model, fed)
    if not all(isinstance(x, np.ndarray) and is_plain(x.dtype) for x in first):
        raise InputError(f"{title(node)} does not give plain tensors. Export the model without it.")
    shapes = [x.shape for x in first]
    if any(0 in shape for shape in shapes) or any([x.shape for x in y] != shapes for y in others):
        raise sized_by_data(node)
    for entry, result in zip(model.graph.output, first, strict=True):
        entry.type.CopyFrom(type_of(Known(result)))
    data, workload = model.SerializeToString(), count(model)
    places = node.input[COORDINATES[node.op_type]] if node.op_type in COORDINATES else None
    coordinates = tuple(index for index, name in enumerate(fed) if name == places)
    op = partial(ops.Opaque, "onnx", node.op_type, data, coordinates=coordinates)
    inputs = tuple(leave(value, value.dtype) for value in fed.values())
    return {
        entry.name: enter(Node(op(i, x.shape, reason, workload), inputs, plain(x.dtype)))
        for i, (entry, x) in enumerate(zip(model.graph.output, first, strict=True))
    }


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def title(node: onnx.NodeProto) -> str:
    return f"Node '{name_of(node)}' ({'.'.join(filter(None, (node.domain, node.op_type)))})"


def _alone(
    node: onnx.NodeProto, operands: Mapping[str, Value], opsets: Mapping[str, int]
) -> onnx.ModelProto:
    """A model of that one node, with its known operands built in."""
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(k, type_of(v)) for k, v in operands.items() if type(v) is Computed],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
        [numpy_helper.from_array(v.array, k) for k, v in operands.items() if type(v) is Known],
    )
    versions = dict(opsets)
    if not subgraphs(node):
        # The oldest opset with this meaning is the one that a runtime most likely has.
        schema = None if node.domain else schema_of(node, opsets)
        since = schema.since_version if schema else min(opsets[""], 21)
        since -= since == 22  # that one only added bfloat16, and runtimes have skipped it
        versions = {node.domain: opsets.get(node.domain, 1), "": max(since, OLDEST_OPSET)}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def _run(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> Any:
    """What a loop needs cannot be predicted, so it runs under a limit on time and memory."""
    import onnxruntime as ort

    options = custom.session_options()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if loops := bool(subgraphs(model.graph.node[0])):
        _register_capped_allocator()
        options.add_session_config_entry("session.use_env_allocators", "1")
    data = model.SerializeToString()
    session = ort.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
    if not loops:
        return session.run(None, feeds)
    run = ort.RunOptions()
    timer = Timer(limits.LOOP_S, setattr, (run, "terminate", True))
    timer.start()
    try:
        return session.run(None, feeds, run)
    finally:
        timer.cancel()
        if run.terminate:
            raise TimeoutError(f"it loops past the limit of {limits.LOOP_S} s")


@cache
def _register_capped_allocator() -> None:
    import onnxruntime as ort

    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"max_mem": limits.LOOP_BYTES}))


def _sized_by_operands(model: onnx.ModelProto, opsets: Mapping[str, int]) -> bool:
    """Whether ONNX knows the operator, and still cannot tell its shape from static inputs."""
    (node,) = model.graph.node
    schema = schema_of(node, opsets)
    if subgraphs(node) or not schema or not schema.has_type_and_shape_inference_function:
        return False
    # Sizes come from short lists of numbers; other gaps are the inference's own.
    if all(len(entry.type.tensor_type.shape.dim) > 1 for entry in model.graph.input):
        return False
    with suppress(onnx.shape_inference.InferenceError):
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
        types = {x.name: x.type.tensor_type for x in (*inferred.output, *inferred.value_info)}
        return not all(
            x.HasField("shape") and all(dim.HasField("dim_value") for dim in x.shape.dim)
            for x in types.values()
        )
    return False


def _trials(model: onnx.ModelProto, fed: Mapping[str, Computed]) -> list[list[Array]]:
    """Results for inputs of all ones and all zeros. An operator may refuse either, but not both."""
    (node,) = model.graph.node
    results, errors = [], []
    for fill in (1, 0):
        feeds = {name: np.full(value.shape, fill, value.dtype) for name, value in fed.items()}
        try:
            results.append(_run(model, feeds))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if isinstance(error, TimeoutError):
                raise _cannot_run(node, error) from error
            errors.append(error)
    if not results:
        raise _cannot_run(node, errors[0]) from errors[0]
    return results


def _cannot_run(node: onnx.NodeProto, error: Exception) -> InputError:
    if custom.is_custom(node) and re.search("not a registered|No Op registered", str(error)):
        return custom.MissingOperatorError(title(node))
    message = " ".join(str(error).split(" : ")[-1].split())
    cause = re.sub(r"\S+\.(?:cc|h):\d+ .*?\)(?: const)? ", "", message)  # its own source lines
    return InputError(
        f"{title(node)} cannot be read, and ONNX Runtime cannot run it: {cause.rstrip('.')}. "
        "Check the input shapes, or export the model with standard operators in its place."
    )


def sized_by_data(node: onnx.NodeProto) -> InputError:
    return InputError(
        f"{title(node)} gives a result whose size depends on the data, and an accelerator needs "
        "fixed sizes. End the model before it with --cut, and do the rest after it has run."
    )
