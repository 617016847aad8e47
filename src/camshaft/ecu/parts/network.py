"""A bundle's network as its compiler was given it, cut into balanced pieces."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from camshaft.backends import Backend, backend_for
from camshaft.backends.legal import legal
from camshaft.bundle import Bundle
from camshaft.bundle.store import require_intact
from camshaft.config import validate
from camshaft.cost import layer_costs
from camshaft.ecu.splitting import starts_of
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.times import LayerTime
from camshaft.errors import InputError
from camshaft.formats import onnx
from camshaft.ir import Graph, Node
from camshaft.ir.graph import plain_name
from camshaft.partition import cuts
from camshaft.partition.cameras import Cameras, Span
from camshaft.partition.policy import SEARCHED
from camshaft.passes import restore
from camshaft.results import Manifest
from camshaft.targets import Target, load_target


@dataclass(frozen=True)
class Cut:
    """The target of each part that is wanted, or None for the bundle's own.

    By camera, the last is that of the part which joins the others."""

    targets: tuple[str | None, ...] = (None,)
    by_camera: bool = False


@dataclass(frozen=True)
class Piece:
    graph: Graph
    place: int  # among the cut's targets
    last_layer: str = ""
    cameras: tuple[int, int] | None = None  # the start and stop of those that it sees
    slices: Mapping[str, tuple[str, Span]] = field(default_factory=dict)


def backend_of(folder: Path, definition: Mapping[str, object]) -> Backend:
    """A compiler that a bundle names is never started, as a bundle is only data."""
    target = validate(Target, {**definition, "folder": folder.resolve()}, str(folder))
    options = {key: value for key, value in target.options.items() if key != "compiler"}
    return backend_for(target.model_copy(update={"options": options}))


def backends_of(folder: Path, manifest: Manifest, cut: Cut) -> list[Backend]:
    """The bundle's own serves every engine of its kind."""
    own = backend_of(folder, manifest.target_definition)

    @cache
    def backend(name: str | None) -> Backend:
        target = load_target(name) if name else own.target
        if target.backend != own.target.backend:
            raise InputError(
                f"its bundle is for {manifest.target}, so no part of it runs on an engine for "
                f"{name}. Build it for that chip."
            )
        return own if target.engine.name == own.target.engine.name else backend_for(target)

    return list(map(backend, cut.targets))


def _compiled_otherwise(manifest: Manifest, backend: Backend) -> bool:
    """Whether its `qdq` lacks rewrites that its compiler got, or simulates coarser arithmetic."""
    steps = [x.step for x in manifest.search.steps] if manifest.search else []
    rewritten = (x.exact and step.startswith(x.name) for x in backend.rewrites for step in steps)
    wide = manifest.precision.wide_nodes or manifest.precision.name in ("w8a16", "fp16")
    return any(rewritten) or _takes_frames(manifest) or bool(wide and not backend.exact)


def _takes_frames(manifest: Manifest) -> bool:
    return bool(manifest.camera and any(x.port for x in manifest.camera.inputs))


class Network:
    def __init__(self, bundle: Bundle) -> None:
        self.folder, self.manifest = bundle._folder, bundle._record
        if self.manifest.plugin_io:
            raise InputError("The model ends in a plugin that has no library here.")
        own = backend_of(self.folder, self.manifest.target_definition)
        if "network" not in self.manifest.files and _compiled_otherwise(self.manifest, own):
            raise InputError("Older bundles have not kept the compiled graph. Build it again.")
        name = self.manifest.files.get("network", self.manifest.files["qdq"])
        require_intact(self.folder, self.manifest, [name])
        graph = restore(onnx.read_as_compiled(self.folder / name))
        moved = (x.kind for x in self.manifest.fallback if x.reason == SEARCHED)
        kinds = frozenset(filter(None, moved))
        self.graph = legal(replace(graph, host_kinds=kinds), own)
        self._wide_as_fp16 = own.target.rules.wide_as_fp16
        layers = self.manifest.profile.layers
        self._sources = {plain_name(name): name for x in layers for name in x.sources}

    def in_turn(self, backends: Sequence[Backend]) -> list[Piece]:
        """At most one piece for each back end, of which the slowest is as quick as can be."""
        blocks, times = cuts.blocks(self.graph), self._times_ms()
        layers = [
            LayerTime(
                "",
                1 + round(NS_PER_MS * sum(times[x] for x in block.nodes)),
                round(2 * block.handed_on_bytes / self.manifest.profile.bandwidth_gb_s),
            )
            for block in blocks
        ]
        starts = starts_of(layers, self._slowness(backends), 0) if layers else [0]
        spans = pairwise([*starts, len(blocks)])
        runs = [[x for block in blocks[a:b] for x in block.nodes] for a, b in spans]
        graphs = cuts.pieces(self.graph, runs, self._wide_as_fp16)
        return [Piece(x, n, self._last_layer(runs[n])) for n, x in enumerate(graphs)]

    def by_camera(self, backends: Sequence[Backend]) -> list[Piece]:
        """The quicker an engine, the more cameras it takes. The last one joins them."""
        if _takes_frames(self.manifest):
            raise InputError("its NPU takes the cameras' frames as one. Use by = 'pipeline'.")
        cameras = Cameras(self.graph)
        if cameras.count < 2:
            raise InputError("its model has only one camera. Use by = 'pipeline'.")
        slowness = self._slowness(backends[:-1][: cameras.count])
        counts = [1] * len(slowness)
        while sum(counts) < cameras.count:
            ends = [(count + 1) * x for count, x in zip(counts, slowness, strict=True)]
            counts[ends.index(min(ends))] += 1
        branched = cameras.branched(counts)
        if not all(any(x.macs for x in run) for run in branched.runs[: len(counts)]):
            raise InputError("no layer of its model sees the cameras apart. Use by = 'pipeline'.")
        graphs, found = cuts.pieces(branched.graph, branched.runs, self._wide_as_fp16), []
        for n, graph in enumerate(graphs[: len(counts)]):
            seen = sum(counts[:n]), sum(counts[: n + 1])
            names = {x.name for x in graph.inputs}
            slices = {name: place for name, place in branched.slices.items() if name in names}
            found.append(Piece(graph, n, self._last_layer(branched.runs[n]), seen, slices))
        return [*found, *(Piece(graph, len(backends) - 1) for graph in graphs[len(counts) :])]

    def _times_ms(self) -> dict[Node, float]:
        """By the bundle's profile. The nodes that came from one source node share its time."""
        nodes = defaultdict(list)
        for node in self.graph.operations:
            nodes[self._source_of(node)].append(node)
        times, pending_ms = dict.fromkeys(self.graph.operations, 0.0), 0.0
        for layer in self.manifest.profile.layers:
            pending_ms += layer.ms  # one that is not found counts with the next
            if own := layer.sources and nodes.get(layer.sources[0]):
                work = sum(1 + x.macs + x.size for x in own)
                for x in own:
                    times[x] += pending_ms * (1 + x.macs + x.size) / work
                pending_ms = 0.0
        return times

    def _slowness(self, backends: Sequence[Backend]) -> list[float]:
        """How much longer each takes than the first, by the cost model."""

        @cache
        def whole_ms(backend: Backend) -> float:
            placed = backend.predicted_placement(self.graph)
            costs = layer_costs(placed.graph, backend.target, on_host=placed.on_host)
            return sum(cost.ms for cost in costs.values())

        return [1 if x is backends[0] else whole_ms(x) / whole_ms(backends[0]) for x in backends]

    def _source_of(self, node: Node) -> str:
        """A stored node's name is its source's, perhaps with a number, and then its kind."""
        name = node.name.partition(":")[0]
        return self._sources.get(name) or self._sources.get(name.rpartition(".")[0], name)

    def _last_layer(self, run: Sequence[Node]) -> str:
        return next((self._source_of(x) for x in reversed(run) if x.macs), "")
