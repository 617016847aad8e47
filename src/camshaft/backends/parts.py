"""A build's parts: their entries in the manifest, and the C of those on the host."""

from collections.abc import Callable, Mapping
from pathlib import Path

from camshaft.codegen import generate
from camshaft.ir import Graph, Node
from camshaft.partition import Placement, Subgraph
from camshaft.results import BuiltPart, PartTensor
from camshaft.targets import Target


def list_parts(placement: Placement, target: Target) -> tuple[BuiltPart, ...]:
    """The entries of parts that need no files of their own, as one runtime runs them all."""
    return tuple(_entry(part, part.inputs, part.outputs, target) for part in placement.parts)


def write_parts(
    placement: Placement,
    target: Target,
    folder: Path,
    files_for: Callable[[int, Graph], Mapping[str, tuple[str, bytes]]],
    stored: Callable[[Graph, Subgraph], Graph] = lambda graph, part: part.extracted(graph),
) -> tuple[BuiltPart, ...]:
    """Gives each part a folder: C for the host, and `files_for` its number and graph for the NPU.

    Those are a name and a content for each role. A model that is one NPU part has no folder.
    """
    entries = []
    for number, part in enumerate(placement.parts):
        graph, own, name = stored(placement.graph, part), f"parts/{number}", f"part_{number}"
        entry = _entry(part, {x.name: x for x in graph.inputs}, graph.outputs, target)
        if part.on_host:
            arena_bytes = generate(graph, name, folder / own).arena_bytes
            files = {"source": f"{own}/{name}.c", "api": f"{own}/{name}.h"}
            entry = entry.model_copy(update={"files": files, "arena_bytes": arena_bytes})
        elif placement.on_host:
            (folder / own).mkdir(parents=True, exist_ok=True)
            files = {}
            for role, (file, content) in files_for(number, graph).items():
                files[role] = f"{own}/{file}"
                (folder / own / file).write_bytes(content)
            entry = entry.model_copy(update={"files": files})
        entries.append(entry)
    return tuple(entries)


def _entry(
    part: Subgraph, inputs: Mapping[str, Node], outputs: Mapping[str, Node], target: Target
) -> BuiltPart:
    return BuiltPart(
        device=(target.host if part.on_host else target.engine).name,
        on_host=part.on_host,
        nodes=tuple(dict.fromkeys(name for node in part.nodes for name in node.sources)),
        inputs=tuple(_tensor(*named) for named in inputs.items()),
        outputs=tuple(_tensor(*named) for named in outputs.items()),
    )


def _tensor(name: str, node: Node) -> PartTensor:
    element = node.element
    return PartTensor(
        name=name,
        dtype=element.dtype.name,
        shape=node.shape,
        scale=element.scale,
        zero_point=element.zero_point,
    )
