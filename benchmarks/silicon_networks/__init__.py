"""The architectures whose latencies Qualcomm and NVIDIA publish, rebuilt with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from camshaft.ir import Graph, Node, build, ops, rewrite
from camshaft.ir.attention import decompose_attention
from camshaft.passes import simplify
from camshaft.quantize.draft import draft_quantizer, made_up
from camshaft.quantize.quantizer import PrecisionPlan

from . import classifiers, detectors, segmenters
from .blocks import norm
from .classifiers import regnet, resnet

ASSUMED_RANGE = 0, 6  # it implies every ReLU and ReLU6, as a calibrated one would


@dataclass(frozen=True)
class Network:
    family: str
    make: Callable
    size: tuple[int, int] = (224, 224)
    channels: int = 3
    normalised: bool = False  # whether the graph itself scales and shifts its image

    def graph(self, batch=1):
        image = build.placeholder("image", (batch, *self.size, self.channels))
        results = self.make(norm(image) if self.normalised else image)
        results = [results] if isinstance(results, Node) else results
        graph = Graph((image,), {f"y{index}": y for index, y in enumerate(results)})
        return decompose_attention(simplify(graph))


def _hub(family, make, size=(224, 224), **settings):
    return Network(family, partial(make, **settings), size, normalised=True)


# Sizes and variants are those in the models' code: Qualcomm's labels are wrong for some.
QUALCOMM = {
    "resnet18": _hub("resnet", resnet, depths=(2, 2, 2, 2)),
    "resnet50": _hub("resnet", resnet, depths=(3, 4, 6, 3), inner=64),
    "resnet101": _hub("resnet", resnet, depths=(3, 4, 23, 3), inner=64),
    "wideresnet50": _hub("resnet", resnet, depths=(3, 4, 6, 3), inner=128),
    "resnext50": _hub("resnet", resnet, depths=(3, 4, 6, 3), inner=128, groups=32),
    "resnext101": _hub("resnet", resnet, depths=(3, 4, 23, 3), inner=256, groups=32),
    "fcn_resnet50": _hub("resnet", segmenters.fcn_resnet50, (520, 520)),
    "regnet": _hub(
        "regnet", regnet, depths=(2, 6, 15, 2), widths=(96, 192, 432, 1008), group_width=48
    ),
    "regnet_y_800mf": _hub(
        "regnet",
        regnet,
        depths=(1, 3, 8, 2),
        widths=(64, 144, 320, 784),
        group_width=16,
        excited=True,
    ),
    "densenet121": _hub("densenet", classifiers.densenet121),
    "squeezenet1_1": _hub("squeezenet", classifiers.squeezenet),
    "googlenet": _hub("inception", classifiers.googlenet),
    "inception_v3": _hub("inception", classifiers.inception_v3, (299, 299)),
    "mobilenet_v2": _hub("mobilenet", classifiers.mobilenet_v2),
    "mobilenet_v3_large": _hub("mobilenet", classifiers.mobilenet_v3_large),
    "shufflenet_v2": _hub("shufflenet", classifiers.shufflenet_v2),
    "convnext_tiny": _hub("convnext", classifiers.convnext_tiny),
    "vit": _hub("vit", classifiers.vit_b_16),
    "bisenet": _hub("bisenet", segmenters.bisenet, (720, 960)),
    "ddrnet23_slim": _hub("ddrnet", segmenters.ddrnet23_slim, (1024, 2048)),
    "pidnet": _hub("ddrnet", segmenters.pidnet_s, (1024, 2048)),
    "unet_segmentation": Network("unet", segmenters.unet, (640, 1280)),
    "yolov8_det": Network("yolo", detectors.yolov8n, (640, 640)),
}
NVIDIA = {
    "resnet50": Network("resnet50", partial(resnet, depths=(3, 4, 6, 3), inner=64)),
    "resnet34_backbone": Network("resnet34", detectors.resnet34_backbone, (768, 1280)),
    # NVIDIA trained it on Waymo's three classes.
    "retinanet_resnet34": Network("resnet34", partial(detectors.retinanet, classes=3), (768, 1280)),
    "ssd_resnet34": Network("resnet34", detectors.ssd_resnet34, (1200, 1200)),
    "retinanet_resnext50": Network(
        "resnet50", partial(detectors.retinanet, classes=264, inner=128, groups=32), (800, 800)
    ),
    "ssd_mobilenetv1": Network("mobilenet", detectors.ssd_mobilenet_v1, (300, 300)),
    "yolov5s": Network("yolo", detectors.yolov5s, (672, 672)),
}


def quantized(graph, rules, precision):
    """On one assumed range: good only for asking a compiler what the graph costs."""
    ranges = dict.fromkeys(graph.nodes, made_up(*ASSUMED_RANGE))
    quantizer = draft_quantizer(graph, rules, ranges)
    if precision == "fp16":
        return quantizer.to_half()
    wide = quantizer.node_set if precision == "w8a16" else frozenset()
    return quantizer.convert(PrecisionPlan(wide), clip=False).graph


def sparse(graph):
    """With two zeros in every four input channels, as trtexec's `--sparsity=force` leaves it."""

    def rule(node, uses):
        if not isinstance(node.op, ops.Conv) or node.inputs[1].shape[3] % 4:
            return None
        x, weights, bias = node.inputs
        kept = np.arange(weights.shape[3]) % 2 == 0
        return node.on(x, build.constant(weights.value * kept), bias)

    return rewrite(graph, rule)
