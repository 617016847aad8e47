"""All that a back end outside this package needs. docs/backends.md describes each name."""

from camshaft.backends.parts import list_parts, write_parts
from camshaft.backends.ports import strip_boundary
from camshaft.backends.protocol import Backend, Tensors
from camshaft.cost import cost_fallbacks, estimate, weight_bytes
from camshaft.errors import InputError, ToolError
from camshaft.formats.onnx import write as write_onnx
from camshaft.formats.tflite.writer import write as write_tflite
from camshaft.ir import Element, Graph, Node, Window, build, ops
from camshaft.partition import Figure, Placement, partition
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule
from camshaft.results import Build, Compiler, Fallback, Io, Latency, Memory, Port
from camshaft.targets import Target
from camshaft.tool import run_tool

__all__ = [
    "Backend",
    "Build",
    "Compiler",
    "Element",
    "Fallback",
    "Figure",
    "Graph",
    "InputError",
    "Io",
    "Latency",
    "Memory",
    "Node",
    "Placement",
    "Port",
    "Rewrite",
    "Target",
    "Tensors",
    "ToolError",
    "Window",
    "build",
    "by_rule",
    "cost_fallbacks",
    "estimate",
    "list_parts",
    "ops",
    "partition",
    "run_tool",
    "strip_boundary",
    "weight_bytes",
    "write_onnx",
    "write_parts",
    "write_tflite",
]
