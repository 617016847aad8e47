"""What an expert gets on Hexagon from ONNX Runtime's own tools.

That is FP16, or `get_qnn_qdq_config` with per-channel weights and min-max ranges, under the better
finalization mode and edge layout. Its nodes on the CPU and its uncosted kernels are taken as free.
"""

import tempfile
from pathlib import Path

import common
import numpy as np
import onnx

from camshaft.backends import backend_for
from camshaft.backends.hexagon import qnn, worker
from camshaft.errors import ToolError
from camshaft.execute.host import onnx_session
from camshaft.results import Record
from camshaft.targets import load_target

PRECISIONS = ("w8a8", "w8a16", "fp16")
SAMPLES = 16
MODES = (0, 3)


class Stock(Record):
    precision: str
    cycles: int
    uncosted: int
    ms: float  # with a call for each of its NPU graphs
    points: float | None = None  # ONNX Runtime's score on the file, where it was asked for


def kept_stock(path, *arguments, **settings):
    """The figures that `stock` gave earlier, or gives now."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(stock(*arguments, **settings).model_dump_json(), "utf-8")
    return Stock.model_validate_json(path.read_bytes())


def stock(job, target, precision, *, modes=MODES, score=None):
    """The fastest stock build of a job's model. `score` takes a function like `Bundle.run`."""
    backend, builds, points = backend_for(load_target(target)), [], None
    with tempfile.TemporaryDirectory() as scratch:
        model = prepared(job, Path(scratch), precision)
        if score and precision != "fp16":
            points = score(common.runner(onnx_session(model.SerializeToString(), optimize=False)))
        layouts = [model, prepared(job, Path(scratch), precision, channels_last=True)]
    for content in dict.fromkeys(with_integer_edges(x).SerializeToString() for x in layouts):
        builds += filter(None, (compiled(content, backend, mode, precision) for mode in modes))
    if not builds:
        raise common.BuildError(f"Qualcomm's compiler gave no estimate for the stock {precision}.")
    return min(builds, key=lambda x: x.ms).model_copy(update={"points": points})


def prepared(job, folder, precision, channels_last=False):
    from onnxruntime.quantization.execution_providers.qnn.preprocess import (
        update_io_to_channel_last,
    )
    from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

    model = onnx.load(job.source.path)
    for node in job.source.graph.inputs:
        make_input_shape_fixed(model.graph, node.name, node.shape)
    onnx.save(model, path := folder / "edges.onnx")
    model = onnx.load(common.fused_by_onnxruntime(path, folder))
    inputs, outputs = (
        [x.name for x in ports if channels_last and len(x.type.tensor_type.shape.dim) == 4]
        for ports in (model.graph.input, model.graph.output)
    )
    update_io_to_channel_last(model, inputs, outputs)
    if precision == "fp16":  # which QNN makes of any float
        return model
    onnx.save(model, path)
    samples = (
        {key: np.moveaxis(x, 1, -1) if key in inputs else x for key, x in sample.feeds.items()}
        for sample in job.calibration.spread(SAMPLES)
    )
    wide = precision == "w8a16"
    return onnx.load(
        common.quantize_by_onnxruntime(path, samples, folder, every_operator=True, wide=wide)
    )


def compiled(content, backend, mode, precision):
    options = qnn.Settings(backend.options.soc_model, backend.vtcm_mb, mode).provider_options
    try:
        attempt = qnn.compile_model(content, options)
    except ToolError:  # it ran out of time
        return None
    if not (found := attempt.estimate):
        return None
    nodes = onnx.load_from_string(attempt.files[worker.WRAPPER]).graph.node
    calls, engine = sum(node.op_type == "EPContext" for node in nodes), backend.target.engine
    ms = found.cycles / (engine.clock_mhz * 1e3) + calls * engine.vendor_step.call_ms
    return Stock(precision=precision, cycles=found.cycles, uncosted=found.missing_ops, ms=ms)


def with_integer_edges(model):
    """Without the QuantizeLinear after each input and the DequantizeLinear before each output."""
    graph = model.graph
    types = {x.name: x.data_type for x in graph.initializer}
    for node in list(graph.node):
        for ports, op_type, outer, inner in (
            (graph.input, "QuantizeLinear", node.input, node.output),
            (graph.output, "DequantizeLinear", node.output, node.input),
        ):
            for port in ports:
                if node.op_type != op_type or port.name != outer[0]:
                    continue
                if all(port.name not in other.input for other in graph.node if other is not node):
                    port.name, port.type.tensor_type.elem_type = inner[0], types[node.input[2]]
                    graph.node.remove(node)
    del graph.value_info[:]
    return model
