"""Running a compiler in a child process, where its crash or its hang cannot take us with it."""

import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Event

from camshaft.errors import ToolError

TIME_LIMIT_S = 1800
POLL_S = 0.25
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
            output = _output(name, child)
        finally:
            child.kill()
    if check and child.returncode:
        last_words = " ".join(output.strip().splitlines()[-3:])[-600:]
        raise ToolError(f"{name} failed with status {child.returncode}: {last_words}")
    return subprocess.CompletedProcess(command, child.returncode, output)


def _output(name: str, child: "subprocess.Popen[str]") -> str:
    limit_s, stop = _limits.get()
    deadline_s = time.monotonic() + limit_s
    while time.monotonic() < deadline_s:
        if stop and stop.is_set():
            raise ToolError(f"{name} was stopped.")
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=POLL_S)[0]
    raise ToolError(f"{name} did not finish within {limit_s:g} s.")
