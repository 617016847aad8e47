"""Running compiled code on arrays: its working memory, its ports and its threads."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import isfinite, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from camshaft.aligned import aligned_bytes
from camshaft.errors import ToolError
from camshaft.execute.calls import Array, Host, checked_input, pointers
from camshaft.feeds import InputSpec

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MOST_HELPERS = 255
STAGED_BYTES = 1 << 15  # copying a port this small is quicker than asking NumPy for its address
COPIED_TWICE_BYTES = 1024  # two copies of so few bytes are quicker than one assignment of NumPy's
PORTS = 2  # as in steps.h: the first space after the arena and the constants


class Workspace:
    """All that one run needs, made once: a tiny model's whole run takes a few microseconds."""

    run_all: Callable[[], int]

    def __init__(self, session: "Session", host: Host | None) -> None:
        specs = enumerate([*session.inputs, *session.outputs], PORTS)
        ports = [(space, x, _staging(x)) for space, x in specs]
        self._inputs, self._outputs = ports[: len(session.inputs)], ports[len(session.inputs) :]
        self._arena = aligned_bytes(session.arena_bytes)
        rooms = (self._arena if room is None else room for *_, room in ports)
        self.spaces = pointers([self._arena, self._arena, *rooms])
        self._lent: dict[int, Array] = {}  # the ports that are not staged, by space
        self.host = host
        first = ports[0][2]
        self.first_room: Any = first
        self.first_bytes: Any = None if first is None else first.reshape(-1).view(np.uint8).data
        self.copiers = [(y.name, room.copy) for _, y, room in self._outputs if room is not None]

    def connect(self, feeds: Mapping[str, Array]) -> None:
        for space, x, room in self._inputs:
            value = feeds.get(x.name)
            if room is None:
                self._lend(space, checked_input(x.name, value, x.shape, x.dtype))
            elif type(value) is np.ndarray and value.shape == x.shape:
                room[...] = value
            else:
                room[...] = checked_input(x.name, value, x.shape, x.dtype)
        for space, y, room in self._outputs:
            if room is None:
                self._lend(space, np.empty(y.shape, y.dtype))

    def collect(self) -> dict[str, Array]:
        outputs = {}
        for space, y, room in self._outputs:
            outputs[y.name] = self._lent[space] if room is None else room.copy()
        self._lent.clear()
        return outputs

    def check(self, status: int) -> None:
        if status and self.host:
            self.host.raise_error()
        if status:
            raise ToolError(f"The model's compiled code failed with status {status}.")

    def _lend(self, space: int, array: Array) -> None:
        self._lent[space], self.spaces[space] = array, array.ctypes.data


@dataclass(eq=False)
class Session(ABC):
    inputs: Sequence[InputSpec]
    outputs: Sequence[InputSpec]
    arena_bytes: int
    progress_bytes: int

    def __post_init__(self) -> None:
        self._idle: list[Workspace] = []

    @abstractmethod
    def _bound(self, work: Workspace, progress: Array | None) -> Callable[[], int]:
        """A function that runs the model there: with `progress`, for each thread that shares it."""

    def _host(self) -> Host | None:
        return None

    def _workspace(self) -> Workspace:
        work = Workspace(self, self._host())
        work.run_all = self._bound(work, None)
        return work

    def run(self, feeds: Mapping[str, Array], threads: int = 1) -> dict[str, Array]:
        """The outputs are fresh arrays. Several threads may call this at once."""
        try:
            work = self._idle.pop()
        except IndexError:
            work = self._workspace()
        work.connect(feeds)
        work.check(self._run_shared(work, threads) if threads > 1 else work.run_all())
        outputs = work.collect()
        self._idle.append(work)
        return outputs

    def _run_shared(self, work: Workspace, threads: int) -> int:
        from concurrent.futures import wait

        progress = aligned_bytes(self.progress_bytes)
        share = self._bound(work, progress)
        helpers = [_helpers(os.getpid()).submit(share) for _ in range(threads - 1)]
        try:
            return share()
        finally:  # they must not outlive `progress`
            wait([helper for helper in helpers if not helper.cancel()])

    def shortcut(self) -> Callable[[Any], dict[str, Array] | None]:
        """`run` for a tiny model, whose time would otherwise be mostly Python's.

        It takes one array, alone or in a dict, and gives None unless that is finite and needs no
        conversion.
        """
        if len(self.inputs) != 1 or not all(map(_is_small, (*self.inputs, *self.outputs))):
            return lambda given: None
        name, shape, dtype = self.inputs[0].name, self.inputs[0].shape, self.inputs[0].dtype
        ndarray, take, give_back = np.ndarray, self._idle.pop, self._idle.append
        floats, vdot = dtype.kind == "f", np.vdot
        by_bytes = prod(shape) * dtype.itemsize <= COPIED_TWICE_BYTES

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
            if by_bytes:
                work.first_bytes[:] = value.tobytes()
            else:
                work.first_room[...] = value
            if status := work.run_all():
                work.check(status)
            outputs = {}
            for key, copy in work.copiers:
                outputs[key] = copy()
            give_back(work)
            return outputs

        return run


@dataclass(eq=False)
class LibrarySession(Session):
    """Of a built library that has no host nodes, by its two functions."""

    model_run: Any
    model_share: Any

    def _bound(self, work: Workspace, progress: Array | None) -> Callable[[], int]:
        """The functions have no `argtypes`, whose conversions are slow."""
        firsts = PORTS, PORTS + len(self.inputs)
        ports = [ctypes.byref(work.spaces, i * ctypes.sizeof(ctypes.c_void_p)) for i in firsts]
        arguments = *ports, _reference(work.spaces[0]), None, None
        if progress is None:
            return partial(self.model_run, *arguments)
        return partial(self.model_share, *arguments, _reference(progress.ctypes.data))


def _reference(address: int) -> Any:
    return ctypes.byref(ctypes.c_char.from_address(address))


@cache
def _helpers(process: int) -> "ThreadPoolExecutor":
    """Threads start when they are first needed. A forked process has none of its parent's."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MOST_HELPERS)


def _is_small(port: InputSpec) -> bool:
    return prod(port.shape) * port.dtype.itemsize <= STAGED_BYTES


def _staging(port: InputSpec) -> Array | None:
    return np.empty(port.shape, port.dtype) if _is_small(port) else None
