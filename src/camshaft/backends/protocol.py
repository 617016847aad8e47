"""What a back end is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from camshaft.backends.fallback import fallen_back
from camshaft.backends.ports import Tensors, strip_boundary
from camshaft.backends.stages import with_users_drivers
from camshaft.ir import Graph, Node
from camshaft.ir.rules import RuleFunction
from camshaft.partition import Placement, partition
from camshaft.passes.halves import with_half_rounding
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.tiling import Runtime
from camshaft.results import Build
from camshaft.runtime import Deployment, Request
from camshaft.targets import Target

__all__ = ["Backend", "Tensors"]


class Backend(ABC):
    """Drives one compiler. Its quantization rules are data, in `target.rules`."""

    executor: ClassVar[str]
    """What `run_artifact` runs, in words."""

    exact: ClassVar[bool]
    """Whether `run_artifact` gives the reference interpreter's bits."""

    artifact_speed: ClassVar[int] = 1
    """How many times quicker `run_artifact` is than an emulator of an NPU's instructions."""

    lowerings: ClassVar[Sequence[RuleFunction]] = ()
    """Rewrites of its own for refused nodes, tried before the common ones."""

    movable: ClassVar[frozenset[str]] = frozenset()
    """The kinds of operator that it supports, and that the search may still place on the host."""

    takes_plugins: ClassVar[bool] = False
    """Whether its compiler may have a custom operator that nothing here can run."""

    instructions: ClassVar[Path | None] = None
    """A Jinja template that extends the bundle's instructions for running it on a board."""

    runtime: Runtime | None = None
    """How its compiler holds tensors, which tiling must predict. None: it is not tiled."""

    works_in_sram: bool = False
    """Whether a deployed program's session and jobs lie in the memory that `sram` budgets."""

    def __init__(self, target: Target) -> None:
        """Checks `target.options`. It must work without the vendor's tools."""
        self.target = target

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        """What the search tries. They apply in this order, the exact ones after quantizing."""
        return ()

    def require_tools(self) -> None:  # noqa: B027 (most back ends need no extra)
        """Raises an InputError that says how to install what is missing."""

    @property
    def timed(self) -> bool:
        """Whether `compile` measures the latency on this host, and so must run alone."""
        return False

    def fingerprint(self) -> str:
        """All but the graph that a compile's result depends on. Add the compiler's version."""
        return self.target.model_dump_json(exclude={"folder"})

    def variants(self, graph: Graph, sram_bytes: int | None) -> Mapping[str, Mapping[str, Any]]:
        """Changes to `target.options` that are worth trying, by name. The first is tried first."""
        return {}

    def board_variants(self) -> Mapping[str, Mapping[str, Any]]:
        """Such changes whose effect no estimate shows. They are tried only on a board."""
        return {}

    def varied(self, options: Mapping[str, Any]) -> Self:
        changed = {"options": {**self.target.options, **options}}
        return type(self)(self.target.model_copy(update=changed)) if options else self

    @abstractmethod
    def check_support(self, node: Node) -> str | None:
        """Why the target cannot run this node, or None. A float node is judged as if quantized."""

    def require_runnable(self, graph: Graph) -> None:  # noqa: B027 (a host may run anything)
        """Raises an InputError for a node that neither the target nor its host can ever run.

        `graph` is legalized, and not yet quantized unless its source was.
        """

    @abstractmethod
    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        """Writes the artifact and the compiler's input into `folder`, and says what they cost.

        `graph` is quantized, and has the source's inputs and outputs. `sram_bytes` is a request:
        the result tells what was really used.
        """

    @abstractmethod
    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        """Runs the nearest thing to the artifact that runs here, on the ports of `build.io`."""

    def expected(self, folder: Path, build: Build, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The outputs for the test vectors, given those that `run_artifact` made of `inputs`."""
        return outputs

    def simulated(self, graph: Graph) -> Graph:
        """A graph that computes what the target makes of this one. Builds are scored by it."""
        return with_half_rounding(graph)

    def predicted_placement(self, graph: Graph) -> Placement:
        """Where each node of a graph, float or quantized, would run. It runs no tool."""
        return partition(strip_boundary(graph)[0], self.check_support)

    def modelled_placement(self, graph: Graph) -> Placement:
        """That of a quantized graph as `compile` would lower it, for the cost model."""
        return self.predicted_placement(graph)

    def modelled_target(self) -> Target:
        """The target as a profile estimates it. Builds go by `target`, so that they repeat."""
        return self.target

    def reported_placement(self, graph: Graph, folder: Path, build: Build) -> Placement:
        """Where `compile` put each node of `graph`, with each layer's figures if it has any."""
        predicted = self.predicted_placement(graph)
        return replace(predicted, on_host=fallen_back(predicted, build))

    def export(
        self, network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]
    ) -> Build:
        """Adds the files that only the bundle needs, and the search's candidates do not.

        `network` is the quantized graph before any tiling, and `samples` are a few of its inputs.
        """
        return build

    def with_core(self, graph: Graph, folder: Path, build: Build, sram_bytes: int | None) -> Build:
        """Adds the bundle's `core`, where the artifact of `graph` has no integer ports itself."""
        return build

    def deployment(self, request: Request, build: Build) -> Deployment:
        """The stages that run a build from C. By default the user writes the NPU's driver."""
        return with_users_drivers(request, build, self.target.engine.name)
