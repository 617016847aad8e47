"""Other quantizers at 8 bits. Each takes a job and a scratch folder, and gives functions to score.

Each is given all of the job's calibration samples. The `bench` extra brings NNCF; AIMET is the
package aimet-onnx, which needs torch.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from common import fused_by_onnxruntime, quantize_by_onnxruntime, runner

from camshaft.execute.host import onnx_session

# OpenVINO and NNCF read these on import. With them they send nothing, and write no client id.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")


@dataclass(frozen=True)
class Peer:
    title: str
    package: str
    quantize: Callable
    note: str


def by_onnxruntime(job, folder):
    feeds = (sample.feeds for sample in job.calibration)
    path = quantize_by_onnxruntime(job.recipe.model, feeds, folder, every_operator=True)
    yield "min-max", runner(onnx_session(str(path), optimize=False, threads=1))


def by_nncf(job, folder):
    import nncf
    import openvino

    def run(compiled, feeds):
        results = compiled(feeds)
        return {name: results[name] for name in job.source.graph.outputs}

    core, feeds = openvino.Core(), [sample.feeds for sample in job.calibration]
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    for preset in nncf.QuantizationPreset:
        source = core.read_model(job.recipe.model)
        model = nncf.quantize(source, nncf.Dataset(feeds), preset=preset, subset_size=len(feeds))
        yield preset.value, partial(run, core.compile_model(model, "CPU", settings))


def by_aimet(job, folder):
    import aimet_onnx
    import onnx
    from aimet_onnx.cross_layer_equalization import equalize_model

    fused = fused_by_onnxruntime(job.recipe.model, folder)
    for scheme in ("min_max", "tf_enhanced"):
        model = onnx.load(fused)
        equalize_model(model)
        simulation = aimet_onnx.QuantizationSimModel(
            model,
            param_type=aimet_onnx.int8,
            activation_type=aimet_onnx.int8,
            quant_scheme=scheme,
            config_file="htp_v73",
            session_options_kwargs={"intra_op_num_threads": 1},
        )
        simulation.compute_encodings(sample.feeds for sample in job.calibration)
        yield scheme, runner(simulation.session, suffix="_updated")


PEERS = {
    "ort": Peer(
        "ONNX Runtime",
        "onnxruntime",
        by_onnxruntime,
        "quantizes every operator, by its flow for QNN, with per-channel weights.",
    ),
    "nncf": Peer(
        "NNCF",
        "nncf",
        by_nncf,
        "leaves some tensors in float, the outputs among them, so it is no NPU build. It "
        "corrects biases, and runs on OpenVINO.",
    ),
    "aimet": Peer(
        "AIMET",
        "aimet_onnx",
        by_aimet,
        "is scored on its own simulation of Hexagon v73, after BatchNorm folding and cross-layer "
        "equalisation, without AdaRound or sequential MSE.",
    ),
}
