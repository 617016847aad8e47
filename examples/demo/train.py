"""Trains the demo's road segmenter on generated scenes. Needs the extra [train].

Usage: python train.py [OUT]    (default: the road.onnx inside the package)
"""

import io
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from camshaft.demo import scenes

STEPS, BATCH = 900, 4
SEED = 1000  # far from the seeds of the demo's own scenes


def conv(inputs, outputs, kernel=1, stride=1, groups=1, relu=True):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), *([nn.ReLU()] if relu else []))


def separable(inputs, outputs, stride=1, relu=True):
    return nn.Sequential(conv(inputs, inputs, 3, stride, inputs), conv(inputs, outputs, relu=relu))


class RoadNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.detail = conv(3, 8, 3)
        self.stem = conv(8, 16, 3, stride=2)
        self.down = separable(16, 48, stride=2)
        self.blocks = nn.ModuleList(separable(48, 48, relu=False) for _ in range(3))
        self.squeeze = conv(48, 16)
        self.merge = separable(32, 8)
        self.refine = conv(16, 16)
        self.classify = nn.Conv2d(16, len(scenes.CLASSES), 1)

    def forward(self, image):
        full = self.detail(image)
        half = self.stem(full)
        x = self.down(half)
        for block in self.blocks:
            x = functional.relu(x + block(x))
        x = self.merge(
            torch.cat([functional.interpolate(self.squeeze(x), scale_factor=2), half], 1)
        )
        x = self.refine(torch.cat([functional.interpolate(x, scale_factor=2), full], 1))
        return self.classify(x)


def train():
    torch.manual_seed(SEED)
    random = np.random.default_rng(SEED)
    net = RoadNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for step in range(1, STEPS + 1):
        frames, masks = zip(*(scenes.draw_scene(random) for _ in range(BATCH)), strict=True)
        images = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255
        loss = functional.cross_entropy(net(images), torch.from_numpy(np.stack(masks)).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return net.to(memory_format=torch.contiguous_format).eval()


def export(net, path):
    file = io.BytesIO()
    torch.onnx.export(
        net,
        (torch.zeros(1, 3, scenes.HEIGHT, scenes.WIDTH),),
        file,
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        do_constant_folding=False,  # keeps BatchNorm, for the demo to fuse
        dynamo=False,
    )
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.strip_doc_string(model)  # stack traces, with this machine's paths
    onnx.save(model, path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    packaged = Path(scenes.__file__).with_name("road.onnx")
    export(train(), sys.argv[1] if len(sys.argv) > 1 else packaged)
