"""Running a graph on the C kernels, with the reference interpreter's bits.

The kernels are compiled once for each instruction set. A graph is only data to them, so making a
`Native` calls no compiler, and dropping one frees all of it.
"""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import accumulate
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np

from camshaft.aligned import aligned_bytes
from camshaft.codegen import Isa, Program, Toolchain, Tuning, abi, find_isa, host_isas, lower
from camshaft.errors import InputError
from camshaft.execute.calls import Host, RunArguments, array_at, pointers
from camshaft.execute.host import Interpreter
from camshaft.execute.session import Session, Workspace
from camshaft.feeds import InputSpec
from camshaft.ir import Array, Graph


class Native(Session):
    """`isa` names an instruction set; the default is this host's fastest."""

    def __init__(self, graph: Graph, isa: str | None = None, tuning: Tuning | None = None) -> None:
        chosen = find_isa(isa) if isa else host_isas()[0]
        if chosen not in host_isas():
            names = ", ".join(present.name for present in host_isas())
            raise InputError(f"This machine cannot run '{isa}'. Choose from: {names}.")
        self.program = lower(graph, chosen, tuning=tuning)
        self._execute = _entry_point(chosen)

        steps = self.program.steps
        packed = [abi.pack(step.kernel, step.arguments) for step in steps]
        self._arguments = np.frombuffer(b"".join(packed), np.int64).copy()
        addresses = accumulate(map(len, packed), initial=self._arguments.ctypes.data)
        rows = [
            (abi.ENUMS[step.kernel.upper()], step.tasks, step.grain, address)
            for step, address in zip(steps, addresses, strict=False)
        ]
        self._steps = np.array(rows, np.int64)
        graph = self.program.graph
        inputs, outputs = (
            [InputSpec(name, x.shape, x.element.dtype) for name, x in side.items()]
            for side in ({x.name: x for x in graph.inputs}, graph.outputs)
        )
        super().__init__(inputs, outputs, self.program.arena_bytes, abi.progress_bytes(len(steps)))

    def time_steps(self, feeds: Mapping[str, Array], runs: int = 10) -> list[float]:
        """The least time of each of the program's steps, in ms, within whole runs."""
        work = self._workspace()
        work.connect(feeds)
        calls = [self._bound(work, None, self._steps[i : i + 1]) for i in range(len(self._steps))]
        least_s = [float("inf")] * len(calls)
        for _ in range(runs):
            for index, call in enumerate(calls):
                start = perf_counter()
                status = call()
                least_s[index] = min(least_s[index], perf_counter() - start)
                work.check(status)
        return [1e3 * seconds for seconds in least_s]

    def _host(self) -> Host:
        return Host(partial(_serve, self.program, Interpreter(self.program.graph)))

    def _bound(
        self, work: Workspace, progress: Array | None, steps: Array | None = None
    ) -> Callable[[], int]:
        assert work.host
        steps = self._steps if steps is None else steps
        work.spaces[abi.ENUMS["CONSTANTS"]] = self.program.constants.ctypes.data
        shared, host = None if progress is None else progress.ctypes.data, work.host.pointer
        call = RunArguments(steps.ctypes.data, len(steps), work.spaces, host, None, shared)
        return partial(self._execute, ctypes.byref(call))


def _serve(
    program: Program, interpreter: Interpreter, number: int, operands: Any, result: int
) -> None:
    node, addresses = program.host_nodes[number], iter(operands)
    values = [
        x.value if x.constant else array_at(next(addresses), x.shape, x.element.dtype)
        for x in node.inputs
    ]
    value = interpreter.run(node, values)
    array_at(result, node.shape, node.element.dtype)[...] = value


def peak_macs_per_s(isa: Isa) -> float:
    """What one core of this host does with the set's fastest exact product, in registers."""
    tasks = 200_000 if isa.matrices else 20_000
    at_start, arena = np.zeros(1, np.int64), aligned_bytes(4 * isa.lanes)
    step = np.array([abi.ENUMS["PEAK"], tasks, tasks, at_start.ctypes.data], np.int64)
    call = ctypes.byref(RunArguments(step.ctypes.data, 1, pointers([arena])))
    least_s = min(repeat(partial(_entry_point(isa), call), number=1, repeat=500))
    return tasks * abi.ENUMS["PEAK_SUMS"] * 4 * isa.lanes / least_s


@cache
def _entry_point(isa: Isa) -> Any:
    """It has no `argtypes`, whose conversions are slow: give it ctypes' own objects."""
    toolchain = Toolchain(isa)
    return ctypes.CDLL(str(toolchain.kernel_library()))[toolchain.entry_point]
