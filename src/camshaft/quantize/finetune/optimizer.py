"""Adam for one layer, at rates that follow from the layer itself.

8-bit weights are as good as continuous. Their inputs are strongly correlated, so Adam works along
the axes on which the gradients are not: SOAP (Vyas et al., 2024), with a basis for the kernel's
taps and one for the input channels.

Narrower weights have been rounded with care, and a change by chance undoes that. Each is pulled
back to the middle of its step, so that only a gradient that persists takes it to the next.
"""
# mypy: allow-subclassing-any

import torch
from torch import Tensor

from camshaft.quantize.finetune.student import Student, TrainableConv

MOMENTUM, MEMORY = 0.8, 0.98
FINE_RATE = 0.07  # of the distance from the float weights, over the root of the kernel's size
NARROW_RATE, NARROW_PULL = 0.03, 0.03  # in steps; of the way to the middle
GAIN_RATE, SHIFT_RATE, STRETCH_RATE = 5e-4, 1e-5, 3e-3
WIDEST_BASIS = 1024
STEPS_PER_BASIS, STEPS_PER_COVARIANCE = 20, 4


class Adam(torch.nn.Module):
    """Its state is in buffers, and so in `state_dict`."""

    mean: Tensor
    square: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("square", torch.zeros(shape))

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.mul_(MEMORY).addcmul_(gradient, gradient, value=1 - MEMORY)
        unbiasing = (1 - MEMORY ** (step + 1)) ** 0.5 / (1 - MOMENTUM ** (step + 1))
        return self.square.add(1e-30).rsqrt_().mul_(self.mean).mul_(unbiasing)


class Basis(torch.nn.Module):
    """For axis 1 or 2 of weights [out, taps, in]."""

    covariance: Tensor
    vectors: Tensor

    def __init__(self, axis: int, size: int) -> None:
        super().__init__()
        self.axis = axis
        self.register_buffer("covariance", torch.zeros(size, size))
        self.register_buffer("vectors", torch.eye(size))

    def follow(self, gradient: Tensor, adam: Adam, step: int) -> None:
        if step % STEPS_PER_COVARIANCE == 0:
            rows = gradient.movedim(self.axis, -1).flatten(0, 1)
            rows = rows / (rows.norm() + 1e-18)
            self.covariance.addmm_(rows.T, rows, beta=0.9)
        if step % STEPS_PER_BASIS == 0:
            vectors = torch.linalg.eigh(self.covariance.double())[1].float()
            change = self.vectors.T @ vectors
            adam.mean.copy_(self.turn(adam.mean, change))
            adam.square.copy_(self.turn(adam.square, change.square()))
            self.vectors.copy_(vectors)

    def turn(self, x: Tensor, matrix: Tensor) -> Tensor:
        return x @ matrix if self.axis == 2 else matrix.T @ x


class Optimizer(torch.nn.Module):
    def __init__(self, layer: TrainableConv) -> None:
        super().__init__()
        shape = layer.steps.flatten(1, 2).shape
        self.layer = layer
        self.rate = FINE_RATE * layer.distance / (shape[1] * shape[2]) ** 0.5
        self.for_steps, self.for_gain, self.for_shift = Adam(*shape), Adam(shape[0]), Adam(shape[0])
        axes = [axis for axis in (1, 2) if layer.fine and 1 < shape[axis] <= WIDEST_BASIS]
        self.bases = [Basis(axis, shape[axis]) for axis in axes]
        self.registered = torch.nn.ModuleList(self.bases)

    def update(self, step: int, share: float) -> None:
        """By the gradients that have been gathered, at this share of the full rates."""
        layer = self.layer
        steps, gain, shift = layer.steps.detach(), layer.gain.detach(), layer.shift.detach()
        gain.sub_(self.for_gain.direction(_taken(layer.gain), step), alpha=share * GAIN_RATE)
        shift.sub_(self.for_shift.direction(_taken(layer.shift), step), alpha=share * SHIFT_RATE)
        gradient = _taken(layer.steps).mul_(layer.kept).flatten(1, 2)
        for basis in self.bases:
            basis.follow(gradient, self.for_steps, step)
        for basis in self.bases:
            gradient = basis.turn(gradient, basis.vectors)
        direction = self.for_steps.direction(gradient, step)
        for basis in self.bases:
            direction = basis.turn(direction, basis.vectors.T)
        if not layer.fine:
            steps.lerp_(steps.round(), share * NARROW_PULL)
        rate = self.rate if layer.fine else NARROW_RATE
        steps.sub_(direction.reshape(steps.shape), alpha=share * rate)
        layer.constrain()


class RangeOptimizer(torch.nn.Module):
    def __init__(self, student: Student) -> None:
        super().__init__()
        self.stretch, self.adam = student.stretch, Adam(len(student.stretch))

    def update(self, step: int, share: float) -> None:
        """Ranges only widen, since a few steps see too few of the values that would be clipped."""
        direction = self.adam.direction(_taken(self.stretch), step)
        self.stretch.detach().sub_(direction, alpha=share * STRETCH_RATE).clamp_(0, 1)


def _taken(parameter: Tensor) -> Tensor:
    """Its gradient, which is cleared. None reaches a layer that only the host reads."""
    gradient, parameter.grad = parameter.grad, None
    return torch.zeros_like(parameter) if gradient is None else gradient.nan_to_num_(0, 0, 0)
