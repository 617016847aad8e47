"""What ten times the nodes, the pixels and the samples cost. Exits with 1 if it grows faster.

    python benchmarks/growth.py [--target NAME] [--effort LEVEL] [--of nodes|pixels|samples ...]
        [--keep DIR]

The models and the samples are generated. The extra samples are 553 MB, so keeping them would show.
"""

from pathlib import Path

import common
import numpy as np
import onnx
from onnx import helper, numpy_helper

MOST_TIME_RATIO, MOST_MEMORY_RATIO = 12, 1.15
STEM = ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1))  # channels and stride
BLOCK_NODES = 3
# Nodes, the input's height and width, and samples: before and after.
CASES = {
    "nodes": ((500, (64, 64), 8), (5000, (64, 64), 8)),
    "pixels": ((10, (342, 608), 8), (10, (1080, 1920), 8)),
    # A build keeps a quarter of the samples in memory, up to 32, so both counts are above 128.
    "samples": ((10, (160, 160), 200), (10, (160, 160), 2000)),
}
WARM_UP = (10, (64, 64), 4)


def write_model(path, node_count, shape):
    """A stem, and then residual blocks up to the count."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def node(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, channels, depth, size, stride=1, gain=1.0):
        values = random.normal(0, gain * (2 / depth) ** 0.5 / size, (channels, depth, size, size))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(weights)}"))
        return node("Conv", x, weights[-1].name, pads=[size // 2] * 4, strides=[stride] * 2)

    last, depth = "image", shape[1]
    for channels, stride in STEM:
        last, depth = node("Relu", layer(last, channels, depth, 3, stride)), channels
    while len(nodes) + BLOCK_NODES <= node_count + 1:
        last = node("Add", last, layer(node("Relu", last), depth, depth, 1, gain=0.02))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)
    result = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "convolutions", [image], [result], weights)
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )


def measure(case, arguments, folder):
    (node_count, size, count), samples, model = case, folder / "samples.npy", folder / "model.onnx"
    name = f"{Path(arguments.target).stem}-{arguments.effort}-{node_count}-{size[1]}-{count}"
    if kept := common.kept_build(folder / name):
        return kept
    write_model(model, node_count, (1, 3, *size))
    np.save(samples, np.random.default_rng(1).random((count, 3, *size), np.float32))
    options = ("--calibration", samples, "--precision", "w8a8", "--effort", arguments.effort)
    return common.build(model, arguments.target, folder / name, *options, cache=folder / "cache")


def growth_misses(name, arguments, folder):
    small, large = (measure(case, arguments, folder) for case in CASES[name])
    time, memory = large.cpu_s / small.cpu_s, large.peak_bytes / small.peak_bytes
    nodes, (height, width), samples = CASES[name][0]
    common.record(
        "growth",
        (Path(arguments.target).stem, arguments.effort, name),
        start=str({"nodes": nodes, "pixels": f"{width}x{height}", "samples": samples}[name]),
        start_cpu_s=small.cpu_s,
        start_peak_bytes=small.peak_bytes,
        ratio=time,
        **large.figures,
    )
    if time > MOST_TIME_RATIO:
        yield f"Ten times the {name} take {time:.1f} times as long."
    if name == "samples" and memory > MOST_MEMORY_RATIO:
        yield f"Ten times the samples take {memory:.2f} times the memory."


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--effort", default="normal", help="quick may skip some of the samples")
    common.add_choices(parser, "--of", CASES, default=list(CASES))
    arguments, misses = parser.parse_args(), []
    with common.folder(arguments.keep) as folder:
        # The first build compiles the kernels, and the C compiler's cost would hide ours.
        measure(WARM_UP, arguments, folder)
        for name in arguments.of:
            misses += growth_misses(name, arguments, folder)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
