"""Running a graph on the C kernels, with the reference interpreter's bits.

The kernels are compiled once for each instruction set. A graph is only data to them, so making a
`Native` calls no compiler, and dropping one frees all of it.
"""

import ctypes
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import accumulate
from math import isfinite
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np

from camshaft.codegen import Isa, Program, Toolchain, Tuning, abi, find_isa, host_isas, lower
from camshaft.codegen.program import aligned_bytes
from camshaft.errors import InputError
from camshaft.execute.calls import Host, RunArguments, array_at, checked_input, pointers
from camshaft.execute.host import Interpreter
from camshaft.ir import Array, Graph, Node

MOST_HELPERS = 255
STAGED_BYTES = 1 << 15  # copying a port this small is quicker than asking NumPy for its address


class Native:
    """`isa` names an instruction set; the default is this host's fastest."""

    def __init__(self, graph: Graph, isa: str | None = None, tuning: Tuning | None = None) -> None:
        chosen = find_isa(isa) if isa else host_isas()[0]
        if chosen not in host_isas():
            names = ", ".join(present.name for present in host_isas())
            raise InputError(f"This machine cannot run '{isa}'. Choose from: {names}.")
        self.program = lower(graph, chosen, tuning=tuning)
        self._execute = _entry_point(chosen)
        self._idle: list[_Workspace] = []

        steps = self.program.steps
        packed = [abi.pack(step.kernel, step.arguments) for step in steps]
        self._arguments = np.frombuffer(b"".join(packed), np.int64).copy()
        addresses = accumulate(map(len, packed), initial=self._arguments.ctypes.data)
        rows = [
            (abi.ENUMS[step.kernel.upper()], step.tasks, step.grain, address)
            for step, address in zip(steps, addresses, strict=False)
        ]
        self._steps = np.array(rows, np.int64)

    def run(self, feeds: Mapping[str, Array], threads: int = 1) -> dict[str, Array]:
        """The outputs are fresh arrays. Several threads may call this at once."""
        try:
            work = self._idle.pop()
        except IndexError:
            work = _Workspace(self.program, self._execute, self._steps)
        work.connect(feeds)
        if threads > 1:
            progress = aligned_bytes(abi.progress_bytes(len(self._steps)))
            share = work.bound(self._steps, progress)
            helpers = [_helpers(os.getpid()).submit(share) for _ in range(threads - 1)]
            try:
                failed = share()
            finally:  # they must not outlive `progress`
                wait([helper for helper in helpers if not helper.cancel()])
        else:
            failed = work.run_all()
        if failed:
            work.host.raise_error()
        outputs = work.collect()
        self._idle.append(work)
        return outputs

    def segmented(self, feeds: Mapping[str, Array], cuts: list[int]) -> list[Callable[[], object]]:
        """A run that pauses before each of these steps. Called in turn, the last gives outputs."""
        work = _Workspace(self.program, self._execute, self._steps)
        calls = [work.bound(steps) for steps in np.split(self._steps, cuts)]

        def segment(number: int) -> object:
            if number == 0:
                work.connect(feeds)
            if calls[number]():
                work.host.raise_error()
            return work.collect() if number == len(cuts) else None

        return [partial(segment, number) for number in range(len(calls))]

    def shortcut(self) -> Callable[[Any], dict[str, Array] | None]:
        """`run` for a tiny model, whose time would otherwise be mostly Python's.

        It takes one array, alone or in a dict, and gives None unless that is finite and needs no
        conversion.
        """
        graph = self.program.graph
        ports = (*graph.inputs, *graph.outputs.values())
        if len(graph.inputs) != 1 or any(x.nbytes > STAGED_BYTES for x in ports):
            return lambda given: None
        name, shape, dtype = ports[0].name, ports[0].shape, ports[0].element.dtype
        ndarray, take, give_back = np.ndarray, self._idle.pop, self._idle.append
        floats, vdot = dtype.kind == "f", np.vdot

        def run(given: Any) -> dict[str, Array] | None:
            value = given.get(name) if type(given) is dict and len(given) == 1 else given
            if type(value) is not ndarray or value.dtype is not dtype or value.shape != shape:
                return None
            if floats and not isfinite(vdot(value, value)):
                return None
            try:
                work = take()
            except IndexError:
                return None
            work.first_room[...] = value
            if work.run_all():
                work.host.raise_error()
            outputs = {}
            for key, copy in work.copiers:
                outputs[key] = copy()
            give_back(work)
            return outputs

        return run

    def time_steps(self, feeds: Mapping[str, Array], runs: int = 10) -> list[float]:
        """The least time of each of the program's steps, in ms, within whole runs."""
        work = _Workspace(self.program, self._execute, self._steps)
        work.connect(feeds)
        calls = [work.bound(self._steps[i : i + 1]) for i in range(len(self._steps))]
        least_s = [float("inf")] * len(calls)
        for _ in range(runs):
            for index, call in enumerate(calls):
                start = perf_counter()
                call()
                least_s[index] = min(least_s[index], perf_counter() - start)
                work.host.raise_error()
        return [1e3 * seconds for seconds in least_s]


class _Workspace:
    """All that one run needs, made once: a tiny model's whole run takes a few microseconds."""

    def __init__(self, program: Program, execute: Any, steps: Array) -> None:
        graph, first = program.graph, abi.ENUMS["PORTS"]
        named = [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]
        ports = [(first + i, name, x, _staging(x)) for i, (name, x) in enumerate(named)]
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
        self._arena = aligned_bytes(program.arena_bytes)
        rooms = (self._arena if room is None else room for *_, room in ports)
        self._spaces = pointers([self._arena, program.constants, *rooms])
        self._lent: dict[int, Array] = {}  # the ports that are not staged, by space
        self._execute = execute
        self.host = Host(partial(_serve, program, Interpreter(graph)))
        self.run_all = self.bound(steps)
        self.first_room: Any = ports[0][3]
        self.copiers = [(name, room.copy) for _, name, _, room in self._outputs if room is not None]

    def bound(self, steps: Array, progress: Array | None = None) -> Callable[[], int]:
        """A function that runs these steps."""
        shared, host = None if progress is None else progress.ctypes.data, self.host.pointer
        call = RunArguments(steps.ctypes.data, len(steps), self._spaces, host, None, shared)
        return partial(self._execute, ctypes.byref(call))

    def connect(self, feeds: Mapping[str, Array]) -> None:
        for space, name, x, room in self._inputs:
            value = feeds.get(name)
            if room is None:
                self._lend(space, checked_input(name, value, x.shape, x.element.dtype))
            elif type(value) is np.ndarray and value.shape == x.shape:
                room[...] = value
            else:
                room[...] = checked_input(name, value, x.shape, x.element.dtype)
        for space, _, y, room in self._outputs:
            if room is None:
                self._lend(space, np.empty(y.shape, y.element.dtype))

    def collect(self) -> dict[str, Array]:
        outputs = {}
        for space, name, _, room in self._outputs:
            outputs[name] = self._lent[space] if room is None else room.copy()
        self._lent.clear()
        return outputs

    def _lend(self, space: int, array: Array) -> None:
        self._lent[space], self._spaces[space] = array, array.ctypes.data


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads start when they are first needed. A forked process has none of its parent's."""
    return ThreadPoolExecutor(MOST_HELPERS)


def _staging(port: Node) -> Array | None:
    return np.empty(port.shape, port.element.dtype) if port.nbytes <= STAGED_BYTES else None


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
