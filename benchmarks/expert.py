"""What an expert gets on Hexagon from ONNX Runtime's own tools.

W8A8 by `get_qnn_qdq_config`, per channel, with 8-bit channels-last inputs and outputs, under the
better finalization mode.
"""

import common
import numpy as np
import onnx

from camshaft.backends import backend_for
from camshaft.backends.hexagon import qnn
from camshaft.targets import load_target

SAMPLES = 8  # the ranges do not change the cycles
MODES = (0, 3)


def expert_cycles(name, target, folder):
    from onnxruntime.quantization.execution_providers.qnn.preprocess import (
        update_io_to_channel_last,
    )

    job = common.open_recipe(name)
    model = onnx.load(common.fused_by_onnxruntime(job.source.path, folder))
    inputs, outputs = (
        [port.name for port in ports if len(port.type.tensor_type.shape.dim) == 4]
        for ports in (model.graph.input, model.graph.output)
    )
    update_io_to_channel_last(model, inputs, outputs)
    onnx.save(model, folder / "channels_last.onnx")
    samples = [
        {key: np.moveaxis(x, 1, -1) if key in inputs else x for key, x in sample.feeds.items()}
        for sample in job.calibration.spread(SAMPLES)
    ]
    quantized = common.quantize_by_onnxruntime(
        folder / "channels_last.onnx", samples, folder, every_operator=True
    )
    content = with_integer_edges(onnx.load(quantized)).SerializeToString()
    backend = backend_for(load_target(target))
    settings = (qnn.Settings(backend.options.soc_model, backend.vtcm_mb, mode) for mode in MODES)
    attempts = [qnn.compile_model(content, each.provider_options) for each in settings]
    return min(attempt.estimate.cycles for attempt in attempts if attempt.estimate)


def with_integer_edges(model):
    """Without the QuantizeLinear after each input and the DequantizeLinear before each output."""
    graph = model.graph
    for node in list(graph.node):
        for ports, op_type, outer, inner in (
            (graph.input, "QuantizeLinear", node.input, node.output),
            (graph.output, "DequantizeLinear", node.output, node.input),
        ):
            for port in ports:
                if node.op_type == op_type and port.name == outer[0]:
                    port.name, port.type.tensor_type.elem_type = inner[0], onnx.TensorProto.UINT8
                    graph.node.remove(node)
    del graph.value_info[:]
    return model
