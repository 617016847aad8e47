"""Seeded classifiers, segmenters and regressors, each with an endless supply of labelled data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.ndimage import gaussian_filter

from camshaft.execute.host import onnx_session

KINDS = ("classifier", "segmenter", "regressor")
# The float model's own answers; those of a teacher that differs from it; some replaced at random.
LABELS = ("exact", "teacher", "mislabelled")
INPUTS = ("normal", "heavy-tailed", "varying gain", "uneven channels")


@dataclass(frozen=True)
class Problem:
    kind: str
    path: Path
    shape: tuple[int, ...]
    inputs: str
    gains: np.ndarray  # of the input's channels
    labels: str
    label_noise: float
    groups: tuple[slice, ...]  # a regressor's columns, by the quantity that they hold

    def draw(self, random, count):
        shape = (count, *self.shape)
        heavy = self.inputs == "heavy-tailed"
        x = random.standard_t(4, shape) if heavy else random.standard_normal(shape)
        if len(self.shape) == 4:
            x = x / 2 + 3 * gaussian_filter(x, 1.5, axes=(-2, -1))
        if self.inputs == "varying gain":
            x *= random.lognormal(0, 0.5, (count, *[1] * len(self.shape)))
        return (x * self.gains).astype(np.float32)

    def outputs(self, x):
        session = onnx_session(str(self.path), threads=1)
        return np.concatenate([session.run(None, {"x": each})[0] for each in x])

    def label(self, random, outputs):
        is_softmax = outputs.min() >= 0
        logits = np.log(outputs + 1e-30) if is_softmax else outputs
        if self.labels == "teacher":
            spread = (logits - logits.mean(axis=1, keepdims=True)).std()
            logits = logits + self.label_noise * spread * random.standard_normal(logits.shape)
        classes = logits.argmax(axis=1)
        if self.labels == "mislabelled":
            wrong = random.random(classes.shape) < self.label_noise / 2
            classes = np.where(wrong, random.integers(0, outputs.shape[1], classes.shape), classes)
        return classes

    def loss(self, wanted, found, labels):
        """In points, by code that shares nothing with the product's metrics."""
        if self.kind == "regressor":
            pairs = ((wanted[:, group], found[:, group]) for group in self.groups)
            return max(min(100 * np.mean((a - b) ** 2) / np.var(a), 100) for a, b in pairs)
        score = top1 if self.kind == "classifier" else miou
        return score(wanted.argmax(axis=1), labels) - score(found.argmax(axis=1), labels)


def top1(predicted, labels):
    return 100 * np.mean(predicted == labels)


def miou(predicted, labels):
    pairs = ((predicted == each, labels == each) for each in np.union1d(predicted, labels))
    return 100 * np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def generate(kind, random, folder):
    spatial = kind == "segmenter" or random.random() < 0.4
    channels = 3 if spatial else int(random.choice([8, 16, 32]))
    shape = (1, channels, 16, 16) if spatial else (1, channels)
    inputs = str(random.choice(INPUTS))
    gains = random.lognormal(0, inputs == "uneven channels", (channels, *[1] * (len(shape) - 2)))
    sizes = {"classifier": [2, 5, 10, 50], "segmenter": [2, 4, 8], "regressor": [1, 2, 4, 16]}
    count = int(random.choice(sizes[kind]))

    nodes, constants = [], {}

    def add(op, *arrays, **attributes):
        names = [f"c{len(constants) + index}" for index in range(len(arrays))]
        constants.update(zip(names, arrays, strict=True))
        last = nodes[-1].output[0] if nodes else "x"
        nodes.append(helper.make_node(op, [last, *names], [f"t{len(nodes)}"], **attributes))

    def weights(*shape):
        return random.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5

    width, activation = int(random.choice([16, 32])), str(random.choice(["Relu", "Tanh", "Elu"]))
    depth, side = int(random.integers(1, 5)), 16
    for index in range(depth):
        fan_in, bias = width if index else channels, random.standard_normal(width) / 4
        if spatial:
            stride = 1 if kind == "segmenter" or side == 4 else 2
            add("Conv", weights(width, fan_in, 3, 3), bias, pads=[1] * 4, strides=[stride] * 2)
            side //= stride
        else:
            add("Gemm", weights(width, fan_in), bias, transB=1)
        add(activation)

    scales, groups = np.ones(count), (slice(None),)
    if kind == "regressor" and count > 1 and random.random() < 0.4:
        groups = slice(count // 2), slice(count // 2, None)
        scales[groups[1]] = 10 ** random.uniform(1.5, 3)
    if kind == "segmenter":
        add("Conv", weights(count, width, 1, 1), np.zeros(count))
    else:
        add("Flatten")
        last = weights(count, width * side * side if spatial else width) * scales[:, None]
        add("Gemm", last, np.zeros(count), transB=1)

    labels, label_noise = str(random.choice(LABELS)), random.uniform(0.1, 0.6)
    path = folder / "model.onnx"
    problem = Problem(kind, path, shape, inputs, gains, labels, label_noise, groups)
    # Centred outputs, so that every class occurs.
    _save(path, nodes, constants, shape)
    outputs = problem.outputs(problem.draw(random, 200))
    constants[nodes[-1].input[2]] = -np.moveaxis(outputs, 1, 0).reshape(count, -1).mean(axis=1)
    if kind == "classifier" and random.random() < 0.3:
        add("Softmax")
    _save(path, nodes, constants, shape)
    return problem


def _save(path, nodes, constants, shape):
    graph = helper.make_graph(
        [*nodes, helper.make_node("Identity", nodes[-1].output, ["y"])],
        "generated",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
