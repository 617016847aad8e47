"""What `camshaft profile` does with a model, a recipe or a bundle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from camshaft.backends import Backend, backend_for
from camshaft.backends.legal import legal
from camshaft.bundle.measured import governing, measurements
from camshaft.bundle.names import Names
from camshaft.bundle.store import read_manifest, require_intact
from camshaft.errors import InputError
from camshaft.execute.source import read_graph
from camshaft.flow import plans
from camshaft.flow.profile.advice import BuildParameters, rewrites_for
from camshaft.flow.profile.measured import with_measurement
from camshaft.flow.profile.subject import Subject
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe, read_recipe
from camshaft.flow.simplify import compilable
from camshaft.formats.onnx import custom
from camshaft.ir import Graph, ending_in
from camshaft.ir.attention import decompose_attention
from camshaft.passes import simplify
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.results.profile import Profile
from camshaft.search.candidate import Candidate
from camshaft.targets import load_target

DEFAULT_TARGET = "cpu"


def profiles(
    path: Path, options: Mapping[str, Any], compiled: bool, progress: Progress
) -> list[Profile]:
    """One for each target. `options` are a recipe's."""
    path = path.expanduser()
    with np.errstate(all="ignore"):
        if path.is_dir():
            with custom.using(options.get("custom_ops") or ()):
                return _of_bundle(path, options, compiled, progress)
        recipe, _ = read_recipe(path, options)
        with custom.using(recipe.custom_ops):
            return _of_model(recipe, compiled, progress)


def _of_bundle(
    folder: Path, options: Mapping[str, Any], compiled: bool, progress: Progress
) -> list[Profile]:
    """The bundle's own comes first. Any other target is given its quantized network."""
    manifest = read_manifest(folder)
    if fixed := [
        key for key, value in options.items() if value and key not in ("target", "custom_ops")
    ]:
        flag = fixed[0].removesuffix("s").replace("_", "-")
        raise InputError(f"{folder} is built, so --{flag} cannot change it. Profile its model.")
    own = manifest.profile
    if measurement := governing(measurements(folder, manifest)):
        own = with_measurement(own, measurement)
    others = [x for x in options.get("target") or () if load_target(x).name != manifest.target]
    if not others:
        return [own]
    require_intact(folder, manifest, [manifest.files["qdq"]])
    recipe, _ = read_recipe(folder / manifest.files["qdq"], {"target": others})
    backends = _backends(recipe, compiled)
    graph = _as_source_names(simplify(read_graph(recipe.model, {})), Names(manifest))
    model = _Model(own.model, own.macs, graph, recipe)
    return [own, *(model.on(backend, compiled, progress) for backend in backends)]


def _of_model(recipe: Recipe, compiled: bool, progress: Progress) -> list[Profile]:
    backends = _backends(recipe, compiled)
    source = read_graph(recipe.model, recipe.input_shapes, recipe.cut, recipe.encodings)
    for backend in backends:
        plans.check_request(recipe, backend.target, source)
    model = _Model(recipe.model.name, source.macs, simplify(source), recipe)
    return [model.on(backend, compiled, progress) for backend in backends]


def _backends(recipe: Recipe, compiled: bool) -> list[Backend]:
    names = dict.fromkeys(recipe.target or [DEFAULT_TARGET])
    backends = [backend_for(load_target(name)) for name in names]
    for backend in backends if compiled else ():
        backend.require_tools()
    return backends


def _as_source_names(graph: Graph, names: Names) -> Graph:
    """The QDQ file's nodes have names of the writer's making."""
    graph = decompose_attention(graph)
    became = {node: node for node in graph.inputs}
    for node in graph.nodes[len(graph.inputs) :]:
        sources = next(filter(None, map(names.sources, node.sources)), node.sources)
        became[node] = replace(node, inputs=tuple(became[x] for x in node.inputs), sources=sources)
    return ending_in(graph, became)


@dataclass(frozen=True)
class _Model:
    name: str
    macs: int
    graph: Graph
    recipe: Recipe

    def on(self, backend: Backend, compiled: bool, progress: Progress) -> Profile:
        recipe = self.recipe
        graph = compilable(self.graph, backend, fp16=recipe.precision == "fp16")
        backend.require_runnable(graph)
        floats = None if graph.quantized else graph
        if floats:
            quantizer = draft_quantizer(floats, backend.target.rules, alike=not compiled)
            if recipe.precision == "fp16":
                graph = legal(quantizer.to_half(), backend)
            else:
                graph = draft(quantizer, plans.requested(recipe, quantizer, backend))
                graph = legal(graph, backend)
        precision = "w8a8" if recipe.precision == "auto" else recipe.precision
        rewrites = rewrites_for(backend, floats, graph)
        parameters = BuildParameters(precision if floats else None, rewrites)
        subject = Subject(self.name, self.macs, backend, graph, recipe.sram, parameters)
        if not compiled:
            return subject.predicted()
        with progress.doing(f"Compiling for {backend.target.name}"), TemporaryDirectory() as folder:
            build = Candidate(backend, graph, recipe.sram).build(Path(folder))
            found = subject.reported(Path(folder), build)
        return found.model_copy(update={"notes": (*found.notes, *build.notes)})
