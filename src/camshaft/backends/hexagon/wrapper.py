"""One ONNX model that runs all the parts, for those who deploy with ONNX Runtime.

In a model with an EPContext node the provider takes no other node, so the host's are plain ONNX.
"""

from collections.abc import Mapping

import onnx
from onnx import compose, helper

from camshaft.backends.hexagon import qnn, worker
from camshaft.backends.hexagon.compiler import Compiled
from camshaft.backends.hexagon.models import with_unsigned_edges
from camshaft.formats.onnx import write
from camshaft.results import BuiltPart


def joined(compiled: Compiled, whole: bytes) -> dict[str, bytes]:
    """The wrapper, with the ports of `whole`, and the first NPU part's binary, by their names.

    The wrapper holds the binaries of any further parts, so these two are all that is deployed.
    """
    placement, first = compiled.placement, min(compiled.attempts)
    ports = onnx.load_from_string(whole).graph
    graph = helper.make_graph([], ports.name, ports.input, ports.output)
    opsets, functions = dict[str, int](), dict[tuple[str, str], onnx.FunctionProto]()
    for number, part in enumerate(placement.parts):
        if part.on_host:
            model = write(with_unsigned_edges(placement.graph, part))
            _prefix_inner_names(model.graph, f"part_{number}/")
        else:
            files = compiled.attempts[number].files
            model = _context_model(files, f"part_{number}/", embedded=number != first)
        between = (x for x in model.graph.output if x.name not in placement.graph.outputs)
        graph.node.extend(model.graph.node)
        graph.initializer.extend(model.graph.initializer)
        graph.value_info.extend([*model.graph.value_info, *between])
        functions |= {(x.domain, x.name): x for x in model.functions}
        opsets |= {x.domain: max(x.version, opsets.get(x.domain, 0)) for x in model.opset_import}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    wrapper = helper.make_model(graph, opset_imports=imports, functions=functions.values())
    content = qnn.for_old_runtimes(wrapper.SerializeToString())
    return compiled.attempts[first].files | {worker.WRAPPER: content}


def host_part(wrapper: onnx.ModelProto, number: int, part: BuiltPart) -> bytes:
    """One of the host's parts of a wrapper, as a model of its own."""
    whole, prefix = wrapper.graph, f"part_{number}/"
    declared = {x.name: x for x in (*whole.input, *whole.value_info, *whole.output)}
    inputs, outputs = ([declared[x.name] for x in side] for side in (part.inputs, part.outputs))
    results = {x.name for x in outputs}

    def is_own(tensor: str) -> bool:
        return tensor.startswith(prefix) or tensor in results

    nodes = [node for node in whole.node if any(map(is_own, node.output))]  # some have no name
    constants = [x for x in whole.initializer if is_own(x.name)]
    model = helper.make_model(
        helper.make_graph(nodes, prefix, inputs, outputs, constants),
        ir_version=wrapper.ir_version,
        opset_imports=wrapper.opset_import,
        functions=wrapper.functions,
    )
    return bytes(model.SerializeToString())


def _context_model(files: Mapping[str, bytes], prefix: str, embedded: bool) -> onnx.ModelProto:
    """Every compile names its graphs alike. Only in a binary of several must the names stay."""
    model = onnx.load_from_string(files[worker.WRAPPER])
    several = sum(node.op_type == "EPContext" for node in model.graph.node) > 1
    for node in model.graph.node:
        attributes, is_context = {x.name: x for x in node.attribute}, node.op_type == "EPContext"
        if not (is_context and several):
            node.name = prefix + node.name
        if is_context and embedded and attributes["main_context"].i:
            attributes["embed_mode"].i, attributes["ep_cache_context"].s = 1, files[worker.BINARY]
    return model


def _prefix_inner_names(graph: onnx.GraphProto, prefix: str) -> None:
    """Only this graph's own nodes read its ports: an inlined subgraph reads a copy."""
    ports = {prefix + x.name: x.name for x in (*graph.input, *graph.output)}
    names = {x.name: prefix + x.name for x in (*graph.initializer, *graph.input, *graph.output)}
    compose.add_prefix_graph(graph, prefix, inplace=True, name_map=names)
    for node in graph.node:
        node.input[:] = [ports.get(name, name) for name in node.input]
        node.output[:] = [ports.get(name, name) for name in node.output]
    for entry in (*graph.initializer, *graph.output):
        entry.name = ports.get(entry.name, entry.name)
