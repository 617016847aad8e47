"""Running a graph on the C kernels, with the reference interpreter's bits.

The kernels are compiled once for each instruction set. A graph is only data to them, so making a
`Native` calls no compiler, and dropping one frees all of it.
"""

import ctypes
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from camshaft.codegen import Isa, Toolchain, abi, find_isa, host_isas, lower
from camshaft.codegen.program import aligned_bytes
from camshaft.errors import InputError
from camshaft.execute.calls import HOST_FUNCTION, Host, array_at, checked_input, pointers
from camshaft.execute.host import run_node
from camshaft.ir import Array, Graph


class Native:
    """`isa` names an instruction set; the default is this host's fastest."""

    def __init__(self, graph: Graph, isa: str | None = None) -> None:
        chosen = find_isa(isa) if isa else host_isas()[0]
        if chosen not in host_isas():
            names = ", ".join(present.name for present in host_isas())
            raise InputError(f"This machine cannot run '{isa}'. Choose from: {names}.")
        self.program = lower(graph, chosen)
        self._execute = _entry_point(chosen)
        self._inputs = {x.name: (x.shape, x.element.dtype) for x in graph.inputs}
        self._outputs = {name: (y.shape, y.element.dtype) for name, y in graph.outputs.items()}
        self._idle_arenas: list[Array] = []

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
        inputs = [checked_input(name, feeds.get(name), *x) for name, x in self._inputs.items()]
        outputs = {name: np.empty(*y) for name, y in self._outputs.items()}
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = aligned_bytes(self.program.arena_bytes)
        spaces = pointers([arena, self.program.constants, *inputs, *outputs.values()])
        host = Host(self._serve)
        execute = partial(
            self._execute, self._steps.ctypes.data, len(self._steps), spaces, host.pointer, None
        )
        if threads > 1:
            progress = np.zeros(2 * len(self._steps) + 1, np.int64)
            with ThreadPoolExecutor(threads - 1) as helpers:
                for _ in range(threads - 1):
                    helpers.submit(execute, progress.ctypes.data)
                execute(progress.ctypes.data)
        else:
            execute(None)
        self._idle_arenas.append(arena)
        host.raise_error()
        return outputs

    def _serve(self, number: int, operands: Any, result: int) -> None:
        node, addresses = self.program.host_nodes[number], iter(operands)
        values = [
            x.value if x.constant else array_at(next(addresses), x.shape, x.element.dtype)
            for x in node.inputs
        ]
        value = run_node(node, values, self.program.graph.rounding)
        array_at(result, node.shape, node.element.dtype)[...] = value


@cache
def _entry_point(isa: Isa) -> Any:
    execute = ctypes.CDLL(str(Toolchain(isa).kernel_library())).camshaft_execute
    address = ctypes.c_void_p
    execute.argtypes = (address, ctypes.c_int64, address, HOST_FUNCTION, address, address)
    return execute
