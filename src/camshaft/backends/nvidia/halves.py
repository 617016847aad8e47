"""FP16 layers. The quantizer simulates them as 16-bit integers, which end here."""

from dataclasses import replace

import numpy as np

from camshaft.backends.nvidia.limits import overflows_half
from camshaft.ir import FLOAT, HALF, Element, Graph, Node, build, ending_in, ops


def is_wide(element: Element) -> bool:
    return element.quantized and element.width == 16


def is_real(element: Element) -> bool:
    """Whether the file holds it as float32."""
    return element.quantized or element.dtype in (np.float16, np.float32)


def real_constant(x: Node, element: Element) -> Node:
    return build.constant(x.element.real(x.value), element)


def for_gpu(graph: Graph) -> Graph:
    """A 16-bit layer on values that have only 8 bits is an INT8 layer with an FP16 result."""
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        inputs = [became[x] for x in old.inputs]
        if old.constant or not is_wide(old.element):
            became[old] = old.on(*inputs)
            continue
        large = any(map(overflows_half, (old, *old.inputs[:2])))
        element, x = FLOAT if large else HALF, inputs[0]
        if isinstance(old.op, ops.Convert) and x.element.quantized:
            became[old] = x
        elif isinstance(old.op, ops.Conv | ops.ConvTranspose) and x.element.quantized:
            became[old] = replace(old, inputs=tuple(inputs), element=element)
        else:
            inputs = [real_constant(y, element) if y.constant else y for y in inputs]
            became[old] = replace(old, inputs=tuple(inputs), element=element)
    return ending_in(graph, became)
