"""The peer of pruning.py: Torch-Pruning by weight magnitude, and then distillation for a time.

It needs `pip install torch-pruning`. The model is our simplified graph as a torch.nn.Module.
"""

import time
from dataclasses import replace

import numpy as np
import torch
import torch_pruning

from camshaft import passes
from camshaft.compress.elimination import array_widths
from camshaft.compress.groups import channel_groups, mixes_channels
from camshaft.ir import build, ending_in, ops
from camshaft.ir.attention import decompose_attention
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.finetune.operators import evaluate

RATE, SAMPLES_PER_STEP = 1e-4, 8
# Torch-Pruning follows channels through these, and gets every layer that feeds only these.
TRACED = ops.Conv | ops.ConvTranspose | ops.Unary | ops.Binary | ops.Concat
TRACED |= ops.MaxPool | ops.Reduce


def planes(x):
    return x.permute(0, 3, 1, 2) if x.ndim == 4 else x


def pixels(x):
    return x.permute(0, 2, 3, 1) if x.ndim == 4 else x


def has_slopes(node):
    slopes = node.inputs[-1]
    per_channel = slopes.constant and slopes.shape == (1, 1, 1, node.shape[-1])
    return ops.applies(node.op, "prelu") and per_channel


def module_for(node):
    if has_slopes(node):
        module = torch.nn.PReLU(node.shape[3])
        module.weight.data = torch.tensor(node.inputs[1].value.ravel())
        return module
    window, (x, weights, bias) = node.op.window, node.inputs
    sizes = x.shape[3], node.shape[3], window.kernel, window.stride
    if isinstance(node.op, ops.Conv):
        module = torch.nn.Conv2d(*sizes, dilation=window.dilation, groups=node.op.groups)
    else:
        module = torch.nn.ConvTranspose2d(*sizes)
    module.weight.data = torch.tensor(weights.value).permute(axes_of(node)).contiguous()
    module.bias.data = torch.tensor(bias.value)
    return module


def axes_of(layer):
    """PyTorch's order of our weights' axes."""
    return (0, 3, 1, 2) if isinstance(layer.op, ops.Conv) else (3, 0, 1, 2)


class Network(torch.nn.Module):
    """Its tensors of four axes are channels-first, which Torch-Pruning assumes."""

    def __init__(self, graph):
        super().__init__()
        self.graph = graph
        weighted = (x for x in graph.operations if is_float_conv(x) or has_slopes(x))
        self.of = {node: module_for(node) for node in weighted}
        self.layers = torch.nn.ModuleList(self.of.values())

    def forward(self, *inputs):
        values = dict(zip(self.graph.inputs, map(planes, inputs), strict=True))
        for node in self.graph.operations:
            given = [
                planes(torch.tensor(x.value)) if x.constant else values[x] for x in node.inputs
            ]
            y, clamp = self._unclamped(node, given), ops.clamp_of(node.op)
            values[node] = y if clamp == ops.UNCLAMPED else y.clamp(*clamp)
        return [values[node] for node in self.graph.outputs.values()]

    def _unclamped(self, node, given):
        if is_float_conv(node):
            top, left, bottom, right = node.op.window.pads
            if isinstance(node.op, ops.Conv):
                return self.of[node](torch.nn.functional.pad(given[0], (left, right, top, bottom)))
            return torch.nn.functional.pad(self.of[node](given[0]), (-left, -right, -top, -bottom))
        if node in self.of:
            return self.of[node](given[0])
        if node.rank == 4 and node.op == ops.Concat(3):
            return torch.cat(given, 1)
        if isinstance(node.op, ops.MaxPool):
            window = node.op.window
            top, left, bottom, right = window.pads
            padded = torch.nn.functional.pad(given[0], (left, right, top, bottom), value=-np.inf)
            return torch.max_pool2d(padded, window.kernel, window.stride, dilation=window.dilation)
        return planes(evaluate(node.op, *(pixels(x)[None] for x in given)).squeeze(0))

    def as_graph(self):
        became = {}
        for old in self.graph.operations:
            op, inputs = old.op, [became.get(x, x) for x in old.inputs]
            if module := self.of.get(old):
                weights = module.weight.detach().numpy()
                if has_slopes(old):
                    inputs[1] = build.constant(weights.reshape(1, 1, 1, -1))
                else:
                    inputs[1] = build.constant(weights.transpose(build.inverse(axes_of(old))))
                    inputs[2] = build.constant(module.bias.detach().numpy())
                    op = replace(op, groups=module.groups) if isinstance(op, ops.Conv) else op
            became[old] = replace(old, op=op, inputs=tuple(inputs))
        return ending_in(self.graph, became)


def prunable(graph):
    """The layers all of whose channels Torch-Pruning can follow."""

    def is_traced(node):
        if isinstance(node.op, ops.Binary) and any(x.constant for x in node.inputs):
            return has_slopes(node) or min(x.size for x in node.inputs) == 1
        return node.rank == 4 and isinstance(node.op, TRACED)

    groups = [x for x in channel_groups(graph) if all(is_traced(y) for y, _ in x.units)]
    return {node for group in groups for node, _ in group.units}


def rounded(ratio, channels, block):
    """The nearest share that leaves a width which --prune could leave; of two, the wider."""
    widths = channels, *reversed(array_widths(channels, block))
    width = min(widths, key=lambda x: abs(x - (1 - ratio) * channels))
    return max(1 - (width + 0.5) / channels, 0)  # Torch-Pruning rounds the width down


def pruned(source, samples, ratio, block, cpu_s):
    """Removes about that share of each layer's channels, and trains. Gives the graph and steps."""
    graph = decompose_attention(passes.simplify(source))
    teacher, student, free = Network(graph), Network(graph), prunable(graph)

    def tensors(position):
        feeds = samples[position].feeds
        return tuple(torch.tensor(feeds[x.name]) for x in graph.inputs)

    started_s = time.process_time()
    torch_pruning.pruner.BasePruner(
        student,
        tensors(0),
        importance=torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=0,
        pruning_ratio_dict={
            x: rounded(ratio, y.shape[3], block) for y, x in student.of.items() if mixes_channels(y)
        },
        ignored_layers=[x for y, x in student.of.items() if mixes_channels(y) and y not in free],
    ).step()
    optimizer, random = torch.optim.Adam(student.parameters(), RATE), np.random.default_rng(0)
    steps = 0
    while (spent_s := time.process_time() - started_s) < cpu_s:
        optimizer.param_groups[0]["lr"] = RATE * (1 - spent_s / cpu_s)
        optimizer.zero_grad()
        for inputs in map(tensors, random.integers(len(samples), size=SAMPLES_PER_STEP).tolist()):
            with torch.no_grad():
                wanted = teacher(*inputs)
            pairs = zip(student(*inputs), wanted, strict=True)
            sum((found - aim).square().mean() / aim.var() for found, aim in pairs).backward()
        optimizer.step()
        steps += 1
    return student.as_graph(), steps
