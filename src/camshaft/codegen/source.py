"""A program as C that stands alone: its steps as constant structs, its weights and a header."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

from camshaft.codegen.abi import SOURCES, STRUCTS, progress_bytes
from camshaft.codegen.isa import PORTABLE, Isa
from camshaft.codegen.lower import lower
from camshaft.codegen.program import Address, Program
from camshaft.ir import Graph, Node, Rounding, build

_PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _.,:;/()[]-+=")


def generate(graph: Graph, name: str, folder: Path, isa: Isa = PORTABLE) -> Program:
    """Compiles a graph, such as a host part, to C sources in a folder of their own."""
    program = lower(graph, isa)
    write_source(program, name, folder)
    return program


def host_node_file(number: int) -> str:
    return f"host_{number}.onnx"


def write_source(program: Program, name: str, folder: Path) -> None:
    """Writes `name`.c, .h and .bin, and the kernels. `name` also starts every public C name."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in SOURCES.glob("*.[ch]"):
        shutil.copyfile(path, folder / path.name)
    (folder / f"{name}.bin").write_bytes(program.constants.data)
    graph, steps = program.graph, list(enumerate(program.steps))
    blanks = {
        "name": name,
        "NAME": name.upper(),
        "lanes": program.isa.lanes,
        "panel_vectors": program.isa.panel_vectors,
        "arena_bytes": program.arena_bytes,
        "input_count": len(graph.inputs),
        "output_count": len(graph.outputs),
        "host_count": len(program.host_nodes),
        "inputs": "".join(_listed({x.name: x for x in graph.inputs})),
        "outputs": "".join(_listed(graph.outputs)),
        "host_nodes": "".join(_host_node(*entry) for entry in enumerate(program.host_nodes)),
        "step_count": len(steps),
        "kernels_used": hex(program.kernels_used),
        "progress_counts": progress_bytes(len(steps)) // 8,
        "arguments": "".join(
            f"/* {_quoted(step.label)} */\n"
            f"static const struct {step.kernel} step_{i} = "
            f"{_fields(step.kernel, step.arguments)};\n"
            for i, step in steps
        ),
        "steps": "".join(
            f"    {{{step.kernel.upper()}, {step.tasks}, {step.grain}, &step_{i}}},\n"
            for i, step in steps
        ),
    }
    for suffix in ("c", "h"):
        template = Template((SOURCES / f"model.{suffix}.in").read_text("utf-8"))
        (folder / f"{name}.{suffix}").write_text(template.substitute(blanks), "utf-8")
    for number, node in enumerate(program.host_nodes):
        (folder / host_node_file(number)).write_bytes(_as_onnx(node, graph.rounding))


def _as_onnx(node: Node, rounding: Rounding) -> bytes:
    """A model of that one node, whose inputs are its operands that are not constant."""
    from camshaft.formats import onnx

    operands = [
        x if x.constant else build.placeholder(f"input_{i}", x.shape, x.element)
        for i, x in enumerate(node.inputs)
    ]
    inputs = tuple(x for x in operands if not x.constant)
    alone = Graph(inputs, {"output": replace(node, inputs=tuple(operands))}, rounding)
    return bytes(onnx.write(alone).SerializeToString())


def _quoted(text: str) -> str:
    """As a C string, which can end neither itself nor a comment."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def _type(node: Node) -> str:
    return f"{node.element.dtype.name}{list(node.shape)}"


def _listed(ports: Mapping[str, Node]) -> Iterator[str]:
    for index, (name, node) in enumerate(ports.items()):
        yield f"\n     {index}: {_quoted(name)}, {_type(node)}"


def _host_node(number: int, node: Node) -> str:
    operands = ", ".join(_type(x) for x in node.inputs if not x.constant)
    about = f"{_quoted(node.name)}, {_quoted(node.op.label)}"
    return f"\n     {number}: {about}, ({operands}) to {_type(node)}"


def _fields(struct: str, fields: Mapping[str, Any]) -> str:
    kinds = STRUCTS[struct]
    return "{" + ", ".join(f".{key} = {_value(kinds[key], x)}" for key, x in fields.items()) + "}"


def _value(kind: str, value: Any) -> str:
    if kind in STRUCTS:
        return _fields(kind, value)
    if isinstance(value, Address):
        space = ("ARENA", "CONSTANTS")[value.space] if value.space < 2 else value.space
        return f"REF({space}, {value.offset})"
    if kind == "double":
        return float(value).hex().replace("inf", "__builtin_inf()")
    return value if isinstance(value, str) else str(int(value))
