"""Writes ResNet-18 as ONNX from the weights of `timm/resnet18.a1_in1k`, without torch.

Usage: python export.py [OUT]
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

REPOSITORY = "timm/resnet18.a1_in1k"


class Network:
    """Collects nodes. Each is named as timm names its module, and so is its output."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, name: str, inputs: list[str], output: str = "", **attributes) -> str:
        output = output or f"{name}.out"
        self.nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def conv_norm(self, x: str, conv: str, norm: str, stride: int) -> str:
        side = self.weights[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        x = self.add("Conv", conv, [x, f"{conv}.weight"], **window)
        statistics = [f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", norm, [x, *statistics], epsilon=1e-5)

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride)
        y = self.add("Relu", f"{name}.act1", [y])
        y = self.conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", f"{name}.act2", [self.add("Add", f"{name}.add", [y, x])])


def download_weights() -> dict[str, np.ndarray]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the package is imported
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(REPOSITORY, "model.safetensors"))


def export(path: str | Path) -> Path:
    net = Network(download_weights())
    x = net.add("Relu", "act1", [net.conv_norm("image", "conv1", "bn1", 2)])
    x = net.add("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = net.block(x, f"layer{stage}.0", 1 if stage == 1 else 2)
        x = net.block(x, f"layer{stage}.1", 1)
    x = net.add("Flatten", "flatten", [net.add("GlobalAveragePool", "global_pool", [x])])
    net.add("Gemm", "fc", [x, "fc.weight", "fc.bias"], "logits", transB=1)

    used = {name for node in net.nodes for name in node.input} & net.weights.keys()
    graph = helper.make_graph(
        net.nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(net.weights[name], name) for name in sorted(used)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


if __name__ == "__main__":
    print(export(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("resnet18.onnx")))
