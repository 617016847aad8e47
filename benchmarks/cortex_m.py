"""Instructions on qemu's Cortex-M55, of MLPerf Tiny's models and of one convolution.

    python benchmarks/cortex_m.py [--models NAME ...] [--keep DIR]

Exits with 1 if an output is not LiteRT's, or if the convolution takes more than CMSIS-NN's.
The counts repeat on any host, to within the 32 instructions of the emulated clock's tick.
"""

import json
import subprocess

import common
import numpy as np
import onnx

import camshaft
from camshaft.execute.litert_process import simulate

CONVOLUTION = "convolution"
MODELS = (CONVOLUTION, "ad", "ic", "kws", "vww")
CMSIS_NN_INSTRUCTIONS = 368_000
SAMPLES = 8


def convolution(folder, random):
    """Padded, 3x3, from 16x16x32 to 32 channels. With no Relu it takes the longer epilogue."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        layer (float[1,32,16,16] x) => (float[1,32,16,16] y) {
            y = Conv<pads=[1,1,1,1]>(x, w, b)
        }"""
    )
    for name, shape in {"w": (32, 32, 3, 3), "b": (32,)}.items():
        values = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path := folder / "convolution.onnx")
    samples = list(random.standard_normal((16, 1, 32, 16, 16), np.float32))
    return path, {"calibration": samples, "precision": "w8a8"}


def measure(name, folder):
    """Records a model's row, and gives what it missed."""
    random = np.random.default_rng(0)
    model, options = common.CORPUS / "models" / "mlperf_tiny" / f"{name}_int8.tflite", {}
    if name == CONVOLUTION:
        model, options = convolution(folder, random)
    bundle = camshaft.optimize(model, "cortex-m55", folder / name, effort="quick", **options)
    program, manifest = camshaft.deploy(bundle.path, folder / f"{name}-c").program, bundle.manifest
    (port,), given = manifest["io"]["inputs"], folder / "input.raw"
    samples = random.integers(-128, 128, (SAMPLES, *port["shape"]), np.int8)
    counts, found = [], []
    for sample in samples:
        sample.tofile(given)
        line = [program, "--ports", given, "--json", "-o", folder]
        counts.append(round(json.loads(subprocess.check_output(line))["inference"]["ms"] * 1e6))
        found.append((folder / "output-0.raw").read_bytes())
    memory = manifest["memory"]
    common.record(
        "cortex_m",
        (name,),
        instructions=max(counts),
        macs=manifest["macs"],
        estimated_ms=manifest["latency"]["ms"],
        **{key: memory[key] for key in ("arena_bytes", "stack_bytes", "sram_bytes", "flash_bytes")},
    )
    if name == CONVOLUTION:
        return (
            ["The convolution is over CMSIS-NN's."] if max(counts) > CMSIS_NN_INSTRUCTIONS else []
        )
    expected = [y.tobytes() for (y,) in simulate(model, [[sample] for sample in samples])]
    return [] if found == expected else [f"{name} differs from LiteRT's reference kernels."]


def main():
    arguments = common.parser(__doc__, MODELS).parse_args()
    with common.folder(arguments.keep) as folder:
        common.exit_with([miss for name in arguments.models for miss in measure(name, folder)])


if __name__ == "__main__":
    main()
