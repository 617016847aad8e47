"""The architectures whose latencies Qualcomm and NVIDIA publish, rebuilt with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from camshaft.ir import Graph, Node, build, ops, rewrite
from camshaft.ir.attention import decompose_attention
from camshaft.passes import simplify

from . import classifiers, detectors, driving, restorers, segmenters, transformers
from .blocks import random
from .classifiers import convnext, efficientnet, regnet, resnet


@dataclass(frozen=True)
class Network:
    family: str
    make: Callable
    size: tuple[int, int] = (224, 224)
    channels: int = 3
    batch: int = 1
    normalised_by: tuple[str, ...] = ()  # the operators that its image first goes through

    def graph(self, batch=None, as_published=True):
        """As published, it has the operators on its image that `simplify` would fold away."""
        image = x = build.placeholder("image", (batch or self.batch, *self.size, self.channels))
        results = self.make(image)
        results = [results] if isinstance(results, Node) else results
        graph = Graph((image,), {f"y{index}": y for index, y in enumerate(results)})
        graph = decompose_attention(simplify(graph))
        for function in self.normalised_by if as_published else ():
            x = build.binary(function, x, random(self.channels))
        became = {graph.inputs[0]: x}
        for node in graph.nodes[1:]:
            became[node] = node.on(*(became[operand] for operand in node.inputs))
        return Graph((image,), {name: became[y] for name, y in graph.outputs.items()})


def _hub(family, make, size=(224, 224), channels=3, /, batch=1, by=("sub", "div"), **settings):
    return Network(family, partial(make, **settings), size, channels, batch, by)


_RESCALED = "mul", "sub"
_B4 = 24, 32, 56, 112, 160, 272, 448
# Sizes and variants are those in the models' code: Qualcomm's labels are wrong for some. Inception
# grew to 299x299 in the last release, so its medians are of 224x224.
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
    "googlenet": _hub("inception", classifiers.googlenet, by=_RESCALED),
    "inception_v3": _hub("inception", classifiers.inception_v3, by=_RESCALED),
    "mobilenet_v2": _hub("mobilenet", classifiers.mobilenet_v2),
    "mobilenet_v3_large": _hub("mobilenet", classifiers.mobilenet_v3_large),
    "shufflenet_v2": _hub("shufflenet", classifiers.shufflenet_v2),
    "mnasnet05": _hub("mobilenet", classifiers.mnasnet05),
    "yamnet": _hub("mobilenet", classifiers.yamnet, (96, 64), 1, by=()),
    "posenet_mobilenet": _hub("mobilenet", classifiers.posenet, (513, 257), by=_RESCALED),
    "efficientnet_b0": _hub(
        "efficientnet",
        efficientnet,
        stem=32,
        sizes=(16, 24, 40, 80, 112, 192, 320),
        depths=(1, 2, 2, 3, 3, 4, 1),
        last=1280,
    ),
    "efficientnet_b4": _hub(
        "efficientnet",
        efficientnet,
        (380, 380),
        stem=48,
        sizes=_B4,
        depths=(2, 4, 4, 6, 6, 8, 2),
        last=1792,
    ),
    "efficientnet_lite4": _hub(
        "efficientnet",
        efficientnet,
        (300, 300),
        stem=32,
        sizes=_B4,
        depths=(1, 4, 4, 6, 6, 8, 1),
        last=1280,
        act="relu6",
    ),
    "convnext_tiny": _hub("convnext", convnext, size=96, depths=(3, 3, 9, 3)),
    "convnext_base": _hub("convnext", convnext, size=128, depths=(3, 3, 27, 3)),
    "vit": _hub("vit", transformers.vit_b_16),
    "beit": _hub("vit", transformers.vit_b_16, biased=True),
    "depth_anything_v2": _hub("vit", transformers.depth_anything_small, (518, 518)),
    "swin_tiny": _hub("swin", transformers.swin, size=96, depths=(2, 2, 6, 2)),
    "swin_base": _hub("swin", transformers.swin, size=128, depths=(2, 2, 18, 2)),
    "segformer_base": _hub("segformer", transformers.segformer_b0, (512, 512)),
    "detr_resnet50": _hub("detr", transformers.detr, (640, 640), depths=(3, 4, 6, 3)),
    "detr_resnet101": _hub("detr", transformers.detr, (640, 640), depths=(3, 4, 23, 3)),
    "bert_base_uncased_hf": _hub(
        "bert", transformers.bert, (1, 384), 768, by=(), depth=12, words=30522
    ),
    "minilm_v2": _hub("bert", transformers.bert, (1, 128), 384, by=(), depth=6),
    "bevdet/encoder": _hub("bevdet", driving.bevdet_encoder, (256, 704), batch=6),
    "bevdet/decoder": _hub("bevdet", driving.bevdet_decoder, (128, 128), 64, by=()),
    "dncnn": _hub("dncnn", restorers.dncnn, (256, 256), 1, by=()),
    "quicksrnetsmall": _hub(
        "quicksrnet", restorers.quicksrnet, (128, 128), by=(), size=32, depth=2
    ),
    "quicksrnetlarge": _hub(
        "quicksrnet", restorers.quicksrnet, (128, 128), by=(), size=64, depth=11
    ),
    "real_esrgan_general_x4v3": _hub("esrgan", restorers.compact_esrgan, (128, 128), by=()),
    "real_esrgan_x4plus": _hub("esrgan", restorers.esrgan, (128, 128), by=()),
    "ffnet_40s": _hub("ffnet", segmenters.ffnet, (1024, 2048), depths=(4, 5, 6, 4)),
    "ffnet_78s": _hub("ffnet", segmenters.ffnet, (1024, 2048), depths=(6, 12, 12, 8)),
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
# By their names in the table of Orin's GPU.
ORIN_GPU = {
    "CenterPoint RPN and head": Network("centerpoint", driving.centerpoint, (180, 180), 256),
    "PETR-vov 800x320": Network("petr", partial(driving.petr, frames=1), (320, 800), batch=6),
    "PETRv2-vov 800x320": Network("petr", partial(driving.petr, frames=2), (320, 800), batch=6),
}


def sparse(graph):
    """With two zeros in every four input channels, as trtexec's `--sparsity=force` leaves it."""

    def rule(node, uses):
        if not isinstance(node.op, ops.Conv) or node.inputs[1].shape[3] % 4:
            return None
        x, weights, bias = node.inputs
        kept = np.arange(weights.shape[3]) % 2 == 0
        return node.on(x, build.constant(weights.value * kept), bias)

    return rewrite(graph, rule)
