"""Other CPU runtimes on one thread, each as a function of the feeds, and a race between them."""

import os
from functools import partial
from time import perf_counter

import common
import peers  # noqa: F401 (it turns OpenVINO's telemetry off)

CALIBRATION_SAMPLES = 2  # the peers' ranges do not change their speed
LEAST_TURN_S = 0.005
TRANSFORMERS = ("vit_base", "detr_r50", "deimv2_atto")
TITLES = {
    "ort_fp32_ms": "ONNX Runtime FP32",
    "ort_int8_ms": "ONNX Runtime INT8",
    "openvino_fp32_ms": "OpenVINO FP32",
    "openvino_default_ms": "OpenVINO's default",
    "openvino_int8_ms": "OpenVINO INT8",
}


def samples_of(job):
    return [dict(sample.feeds) for sample in job.calibration.spread(CALIBRATION_SAMPLES)]


def every_peer(model, samples, folder):
    """Pairs of a title and a runner. OpenVINO's INT8 comes in two forms under one title."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (int8 := folder / "int8.onnx").exists():
        common.quantize_by_onnxruntime(model, samples, folder, every_operator=False)
    yield "ort_fp32_ms", by_onnxruntime(model)
    yield "ort_int8_ms", by_onnxruntime(int8)
    yield from by_openvino(model, samples, folder)


def by_onnxruntime(path):
    import onnxruntime as ort  # after camshaft, which turns its telemetry off

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return partial(ort.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)


def by_openvino(model, samples, folder):
    import openvino

    core, int8 = openvino.Core(), folder / "nncf.xml"
    source = core.read_model(model)
    source.reshape({name: list(value.shape) for name, value in samples[0].items()})
    if not int8.exists():
        import nncf

        kind = nncf.ModelType.TRANSFORMER if model.stem in TRANSFORMERS else None
        data = nncf.Dataset(samples)
        quantized = nncf.quantize(source, data, subset_size=len(samples), model_type=kind)
        openvino.save_model(quantized, int8, compress_to_fp16=False)
    fp32 = {"INFERENCE_PRECISION_HINT": "f32"}
    # Held to AVX2, it would still choose BF16 by the core that it sees, and fail.
    default = fp32 if "ONEDNN_MAX_CPU_ISA" in os.environ else {}
    for title, each, precision in (
        ("openvino_fp32_ms", source, fp32),
        ("openvino_default_ms", source, default),
        ("openvino_int8_ms", int8, fp32),
        ("openvino_int8_ms", int8, default),
    ):
        compiled = core.compile_model(each, "CPU", {"INFERENCE_NUM_THREADS": 1} | precision)
        request = compiled.create_infer_request()
        yield title, partial(request.infer, share_inputs=True, share_outputs=True)


def by_litert(path, reference=False):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    source, result = first["index"], last["index"]

    def run(feeds):
        (value,) = feeds.values()
        interpreter.set_tensor(source, value)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def least_times_ms(runners, feeds, rounds):
    """A turn is at least two runs, as the first finds the caches full of another's weights."""
    least_ms = {title: float("inf") for title, _ in runners}
    for title, run in runners * rounds:
        turn_s = []
        while len(turn_s) < 2 or sum(turn_s) < LEAST_TURN_S:
            start = perf_counter()
            run(feeds)
            turn_s.append(perf_counter() - start)
        least_ms[title] = min(least_ms[title], 1e3 * min(turn_s))
    return least_ms
