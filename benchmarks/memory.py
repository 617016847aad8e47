"""A build's peak memory at 100 and at 1,000 calibration samples. Exits with 1 if it is not flat.

    python benchmarks/memory.py [--target NAME] [--effort LEVEL]

The model and the samples are generated. The extra samples are 276 MB, so keeping them would show.
"""

import argparse
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx
from onnx import helper, numpy_helper

COUNTS = (100, 1000)
WARM_UP_COUNT = 4
MOST_RATIO = 1.15
INPUT_SHAPE = (1, 3, 160, 160)
LAYERS = ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2))  # channels and stride


def write_model(path):
    random, nodes, weights = np.random.default_rng(0), [], []
    last, depth = "image", INPUT_SHAPE[1]
    for index, (channels, stride) in enumerate(LAYERS):
        name, conv, relu = (f"{kind}{index}" for kind in ("weights", "conv", "relu"))
        values = random.normal(0, (2 / (9 * depth)) ** 0.5, (channels, depth, 3, 3))
        weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        nodes += [
            helper.make_node("Conv", [last, name], [conv], pads=[1] * 4, strides=[stride] * 2),
            helper.make_node("Relu", [conv], [relu]),
        ]
        last, depth = relu, channels
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, INPUT_SHAPE)
    result = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "convolutions", [image], [result], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def measure(count, target, effort, folder):
    samples = folder / "samples.npy"
    np.save(samples, np.random.default_rng(1).random((count, *INPUT_SHAPE), np.float32))
    options = ("--calibration", samples, "--precision", "w8a8", "--effort", effort)
    output = folder / f"bundle{count}"
    return common.build(folder / "model.onnx", target, output, *options, cache=folder / "cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="sa8775p")
    parser.add_argument("--effort", default="normal", help="quick may skip some of the samples")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch) / "model.onnx")
        # The first build may compile the kernels, and the C compiler's peak would hide ours.
        _, *builds = (
            measure(count, arguments.target, arguments.effort, Path(scratch))
            for count in (WARM_UP_COUNT, *COUNTS)
        )
    ratios = [built.peak_bytes / builds[0].peak_bytes for built in builds]
    rows = [
        (f"{count:,}", *built.cost_cells, f"{ratio:.2f}x")
        for count, built, ratio in zip(COUNTS, builds, ratios, strict=True)
    ]
    common.print_table(("Samples", *common.COST_HEADS, "Ratio of peaks"), rows)
    common.finish([f"The ratio is over {MOST_RATIO}."] if ratios[-1] > MOST_RATIO else [])


if __name__ == "__main__":
    main()
