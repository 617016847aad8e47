"""A quantized graph's distance from the float one, on samples that it does not learn from."""

from collections.abc import Mapping

import torch
from torch import Tensor

from camshaft.ir import Element, Graph, Node
from camshaft.quantize.finetune import distance
from camshaft.quantize.finetune.network import Network
from camshaft.quantize.finetune.views import Feeds, batches

LARGEST_BATCH = 8
BATCH_VALUES = 1 << 25  # of activations


class Review:
    """Both graphs in PyTorch, on a GPU if there is one."""

    def __init__(self, teacher: Graph, student: Graph, held_out: Feeds) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.teacher, self.student = Network(teacher, self.device), Network(student, self.device)
        self.held_out = held_out
        values_per_sample = sum(x.size for x in student.operations)
        self.batch = max(min(BATCH_VALUES // values_per_sample, LARGEST_BATCH), 1)
        self.inner = distance.inner_pairs(teacher, student)
        outputs = distance.output_pairs(teacher, student) or self.inner
        wanted = {pair.teacher for pair in outputs + self.inner}
        values = (self.teacher.run(feeds, wanted) for feeds in batches(held_out, self.batch))
        self.variances = distance.variances(outputs + self.inner, values)
        self.outputs = {pair: self.variances[pair] for pair in outputs}

    def noise(
        self,
        constants: Mapping[Node, Tensor] = {},
        rough: bool = False,
        stretches: Mapping[Element, Tensor] = {},
    ) -> float:
        """As a share of the outputs' variance.

        It is squared only after the mean, so that one bad sample does not choose the best graph.
        """
        total, ends = 0.0, [(pair.teacher, pair.student) for pair in self.outputs]
        for feeds in batches(self.held_out, self.batch):
            with torch.no_grad():
                wanted = self.teacher.run(feeds, [x for x, _ in ends], rough=rough)
                found = self.student.run(feeds, [x for _, x in ends], constants, rough, stretches)
            total += sum(float(x.sum()) for x in distance.errors(self.outputs, wanted, found))
        return (total / (len(self.held_out) * max(len(self.outputs), 1))) ** 2
