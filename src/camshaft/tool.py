"""Running a compiler in a child process, where its crash or its hang cannot take us with it."""

import atexit
import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Lock
from typing import IO

from camshaft.errors import ToolError

TIME_LIMIT_S = 1800
TOO_SLOW = "did not finish within"
POLL_S = 0.25
GRACE_S = 10  # for a fork server to kill a child and reap it
_limits: ContextVar[tuple[float, Event | None]] = ContextVar("limits", default=(TIME_LIMIT_S, None))


@contextmanager
def time_limit(limit_s: float, stop: Event | None = None) -> Iterator[None]:
    """For each tool that this thread runs meanwhile. `stop` ends it sooner."""
    token = _limits.set((limit_s, stop))
    try:
        yield
    finally:
        _limits.reset(token)


def run_tool(
    name: str,
    command: Sequence[str | Path],
    folder: Path,
    *,
    environment: Mapping[str, str] | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs it in `folder`. Both of its streams come back in `stdout`."""
    try:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"{name} could not be started: {error}") from None
    with child:
        try:
            output = _waited(name, lambda: child.communicate(timeout=POLL_S)[0])
        finally:
            child.kill()
    return _checked(name, subprocess.CompletedProcess(command, child.returncode, output), check)


@contextmanager
def started_apart(
    command: Sequence[str],
    folder: Path,
    stdin: int | IO[bytes],
    stdout: int | IO[bytes],
    stderr: IO[bytes],
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts it with no terminal to prompt on. It ends with the block, and so do its children."""
    try:
        child = subprocess.Popen(
            command, cwd=folder, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
    except (OSError, UnicodeError) as error:
        raise ToolError(f"{command[0]} could not be started: {error}") from None
    with child:
        try:
            yield child
        finally:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)


def run_apart(
    command: Sequence[str], folder: Path, stdin: int | IO[bytes], limit_s: float
) -> subprocess.CompletedProcess[bytes]:
    """Runs what `started_apart` starts. It writes to files, as its daemons may hold a pipe open."""
    with TemporaryFile() as output, TemporaryFile() as errors:
        with started_apart(command, folder, stdin, output, errors) as child:
            try:
                child.wait(limit_s)
            except subprocess.TimeoutExpired:
                raise ToolError(f"{command[0]} {TOO_SLOW} {limit_s:g} s.") from None
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(command, child.returncode, output.read(), errors.read())


def last_words(output: str) -> str:
    return " ".join(output.strip().splitlines()[-3:])[-600:]


def return_free_memory() -> None:
    """Makes room for a tool. glibc keeps what was freed between blocks that are still in use."""
    with suppress(AttributeError, OSError, TypeError):  # other C libraries lack the function
        ctypes.CDLL(None).malloc_trim(0)


def run_forked(
    name: str, module: str, arguments: Sequence[object], folder: Path, *, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Like `run_tool`, but calls a module's `main` in a fork of a process that has imported it.

    `module` is a name or a file's path, and `arguments` travel as JSON.
    """
    request = json.dumps([arguments, str(folder.absolute()), dict(os.environ)]).encode()
    received = bytearray()

    def output() -> str | None:
        received.extend(more := streams.recv(1 << 16))
        return None if more else received.decode(errors="replace")

    try:
        with _servers.job(module) as (streams, leash):
            streams.sendall(request)
            streams.shutdown(socket.SHUT_WR)
            streams.settimeout(POLL_S)
            try:
                log = _waited(name, output)
            finally:
                status = _release(leash)
    except OSError as error:
        raise ToolError(f"{name} could not be started: {error}") from None
    if status is None:
        raise ToolError(f"{name} was lost, along with the process that started it.")
    return _checked(name, subprocess.CompletedProcess(module, status, log), check)


def _waited(name: str, output: Callable[[], str | None]) -> str:
    """Polls `output` until it gives the whole of it, within this thread's limits."""
    limit_s, stop = _limits.get()
    deadline_s = time.monotonic() + limit_s
    while time.monotonic() < deadline_s:
        if stop and stop.is_set():
            raise ToolError(f"{name} was stopped.")
        with suppress(subprocess.TimeoutExpired, TimeoutError):
            if (whole := output()) is not None:
                return whole
    raise ToolError(f"{name} {TOO_SLOW} {limit_s:g} s.")


def _checked(
    name: str, done: subprocess.CompletedProcess[str], check: bool
) -> subprocess.CompletedProcess[str]:
    if check and done.returncode:
        raise ToolError(f"{name} failed with status {done.returncode}: {last_words(done.stdout)}")
    return done


def _release(leash: socket.socket) -> int | None:
    """Has the server end the job, and gives its status."""
    with suppress(OSError, ValueError):
        leash.shutdown(socket.SHUT_WR)
        leash.settimeout(GRACE_S)
        return int(leash.recv(16))
    return None


@contextmanager
def _pair() -> Iterator[tuple[socket.socket, socket.socket]]:
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(True)  # whatever the user's default timeout
        far.setblocking(True)
        yield near, far


class _ForkServers:
    """One `camshaft.forkserver` for each module, started when it is first needed."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._lock = Lock()

    @contextmanager
    def job(self, module: str) -> Iterator[tuple[socket.socket, socket.socket]]:
        with _pair() as (streams, far_streams), _pair() as (leash, far_leash):
            with far_streams, far_leash, self._lock:
                control = self._control(module)
                socket.send_fds(control, [b"."], [far_streams.fileno(), far_leash.fileno()])
            yield streams, leash

    def _control(self, module: str) -> socket.socket:
        if module in self._running and self._running[module][0].poll() is not None:
            self._running.pop(module)[1].close()
        if module not in self._running:
            with _pair() as (control, far):
                # -P: a file beside the script must not shadow a module.
                server = subprocess.Popen(
                    [sys.executable, "-P", str(Path(__file__).with_name("forkserver.py")), module],
                    cwd="/",
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # threads do not survive forks
                    stdin=far.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                self._running[module] = server, control.dup()
        return self._running[module][1]

    def stop(self) -> None:
        """Waits for the servers, so that their children's CPU time counts as our children's."""
        while self._running:
            server, control = self._running.popitem()[1]
            control.close()
            with suppress(subprocess.TimeoutExpired):
                server.wait(GRACE_S)
            server.kill()

    def disown(self) -> None:
        """In a fork of this process, which must not keep its parent's servers alive."""
        for server, control in self._running.values():
            server.poll()  # finds that it is no child of ours
            control.close()
        self._running, self._lock = {}, Lock()


_servers = _ForkServers()
atexit.register(_servers.stop)
os.register_at_fork(after_in_child=_servers.disown)
