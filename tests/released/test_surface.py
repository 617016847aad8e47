"""What programs and files may rely on. Only a name of the protocol may leave surface.txt."""

import inspect
import subprocess
import sys
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args

import typer

import camshaft
from camshaft import plugin
from camshaft.backends.cpu.options import Options as CpuOptions
from camshaft.backends.ethosu.options import Options as EthosOptions
from camshaft.backends.generic.limits import Limits
from camshaft.backends.hexagon.backend import Options as HexagonOptions
from camshaft.backends.nvidia.backend import Options as NvidiaOptions
from camshaft.board import Board
from camshaft.cli.commands import app
from camshaft.ecu.file import EcuFile
from camshaft.flow.recipe import Recipe
from camshaft.results import Manifest
from camshaft.targets import Target

PINNED = Path(__file__).with_name("surface.txt")
FILES = {
    "recipe": Recipe,
    "board": Board,
    "ecu": EcuFile,
    "target": Target,
    "target(cpu).options": CpuOptions,
    "target(ethosu).options": EthosOptions,
    "target(generic).options": Limits,
    "target(hexagon).options": HexagonOptions,
    "target(nvidia).options": NvidiaOptions,
    "manifest": Manifest,
}
# Fields that the docs call internal, and members that are no fields but that the docs offer.
INTERNAL = {
    "camshaft.plugin.Backend.deployment",
    "camshaft.plugin.Backend.modelled_placement",
    "camshaft.plugin.Backend.modelled_target",
    "camshaft.plugin.Backend.runtime",
    "camshaft.plugin.Backend.with_core",
    "camshaft.plugin.Build.core",
    "camshaft.plugin.Node.id",
    "camshaft.plugin.Node.turn",
    "camshaft.plugin.Placement.causes",
    "camshaft.plugin.Rewrite.reach",
    "camshaft.plugin.ops.Binary.pinned",
    "camshaft.plugin.ops.Attention",
    "camshaft.plugin.ops.Attention.body",
    "camshaft.plugin.ops.Concat.apart",
    "camshaft.plugin.ops.Conv.rounds_once",
    "camshaft.plugin.ops.Elementwise",
    "camshaft.plugin.ops.MultiResult",
    "camshaft.plugin.ops.Opaque.coordinates",
    "camshaft.plugin.partition(2 policy)",
    "camshaft.plugin.write_parts(4 stored)",
    "target.folder",
}
OFFERED = {
    plugin.Graph: ("names", "nodes", "operations"),
    plugin.Node: ("constant", "macs", "nbytes", "size", "value"),
}


def flags(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def is_offered(module, member):
    if module is plugin.ops:
        return inspect.isclass(member) and issubclass(member, module.Op)
    return inspect.isfunction(member) and member.__module__ == module.__name__


def names(name, value):
    yield name
    if inspect.isfunction(value):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            by_name_only = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            yield f"{name}({'*' if by_name_only else place} {parameter.name})"
    elif inspect.ismodule(value):
        for member, inner in inspect.getmembers(value):
            if is_offered(value, inner) and not member.startswith("_"):
                yield from names(f"{name}.{member}", inner)
    elif is_dataclass(value) or hasattr(value, "model_fields"):
        known = getattr(value, "model_fields", None) or value.__dataclass_fields__
        yield from (f"{name}.{field}" for field in known if not field.startswith("_"))
        yield from (f"{name}.{x}" for x in OFFERED.get(value, ()) if hasattr(value, x))
    elif value in (camshaft.Bundle, plugin.Backend):
        for member in {*vars(value), *value.__annotations__}:
            if not member.startswith("_"):
                yield from names(f"{name}.{member}", getattr(value, member, None))


def keys(name, kind):
    for key, field in getattr(kind, "model_fields", {}).items():
        yield f"{name}.{field.alias or key}"
        yield from keys(f"{name}.{field.alias or key}", field.annotation)
    for inner in get_args(kind):
        yield from keys(name, inner)


def surface():
    found = {*flags("camshaft", typer.main.get_command(app))}
    for module in (camshaft, plugin):
        for name in module.__all__:
            found.update(names(f"{module.__name__}.{name}", getattr(module, name)))
    found.update(*(keys(name, kind) for name, kind in FILES.items()))
    return {name for name in found - INTERNAL if name.partition("(")[0] not in INTERNAL}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_released_is_gone():
    assert sorted(pinned() - surface()) == []


def test_what_is_public_is_pinned():
    assert sorted(surface() - pinned()) == []


def test_help_imports_nothing_heavy():
    program = "import sys, camshaft.cli.commands; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "pydantic", "onnx", "scipy", "jinja2", "rich.progress"})
