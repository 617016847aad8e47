"""A build's parts: compiling each alone, their entries in the manifest, and the host's C."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from camshaft.backends.library import Library, loaded
from camshaft.backends.protocol import Backend, Tensors
from camshaft.codegen import PORTABLE, Isa, generate
from camshaft.ir import Graph, Node
from camshaft.partition import Placement, Subgraph
from camshaft.results import Build, BuiltPart, PartTensor
from camshaft.targets import Target

Made = TypeVar("Made")
Blamed = dict[Node, str]


def compile_parts(
    place: Callable[[Blamed], Placement], attempt: Callable[[Placement], Made | Blamed]
) -> Made:
    """Places and compiles until it succeeds. The nodes that an attempt blames go to the host."""
    rejected: Blamed = {}
    while isinstance(outcome := attempt(place(rejected)), dict):
        rejected |= outcome
    return outcome


def separate_parts(build: Build) -> tuple[BuiltPart, ...]:
    """The parts that a board calls one by one, as the build has no artifact that runs them all."""
    return () if "artifact" in build.files else build.parts


def executor_of(backend: Backend, build: Build) -> str:
    return backend.executor + (" for each part, and the host's C" if separate_parts(build) else "")


def run_host_part(folder: Path, part: BuiltPart, samples: Sequence[Tensors]) -> list[Tensors]:
    """Compiles a part's C for this machine, and runs it."""
    source, size = Path(part.files["source"]), part.arena_bytes or 0
    unbuilt = Library(name=source.stem, system="", machine="", isa=PORTABLE.name, arena_bytes=size)
    with loaded(unbuilt, folder, part, str(source.parent)) as run:
        return list(map(run, samples))


def list_parts(placement: Placement, target: Target) -> tuple[BuiltPart, ...]:
    """The entries of parts that need no files of their own, as one runtime runs them all."""
    return tuple(_entry(part, part.inputs, part.outputs, target) for part in placement.parts)


def write_parts(
    placement: Placement,
    target: Target,
    folder: Path,
    files_for: Callable[[int, Graph], Mapping[str, tuple[str, bytes]]],
    stored: Callable[[Graph, Subgraph], Graph] = lambda graph, part: part.extracted(graph),
    *,
    isa: Isa = PORTABLE,
) -> tuple[BuiltPart, ...]:
    """Gives each part a folder: C for the host, and `files_for` its number and graph for the NPU.

    Those are a name and a content for each role. A model that is one NPU part has no folder.
    """
    entries = []
    for number, part in enumerate(placement.parts):
        graph, own, name = stored(placement.graph, part), f"parts/{number}", f"part_{number}"
        entry = _entry(part, {x.name: x for x in graph.inputs}, graph.outputs, target)
        if part.on_host:
            arena_bytes = generate(graph, name, folder / own, isa).arena_bytes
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
