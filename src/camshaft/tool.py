"""Running a compiler in a child process, where its crash or its hang cannot take us with it."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from camshaft.errors import ToolError

TIME_LIMIT_S = 1800
_limit_s: ContextVar[float] = ContextVar("limit_s", default=TIME_LIMIT_S)


@contextmanager
def time_limit(limit_s: float) -> Iterator[None]:
    """For each tool that this thread runs meanwhile."""
    token = _limit_s.set(limit_s)
    try:
        yield
    finally:
        _limit_s.reset(token)


def run_tool(
    name: str,
    command: Sequence[str | Path],
    folder: Path,
    *,
    environment: Mapping[str, str] | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs it in `folder`. Both of its streams come back in `stdout`."""
    time_limit_s = _limit_s.get()
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=time_limit_s,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not finish within {time_limit_s:g} s.") from None
    except OSError as error:
        raise ToolError(f"{name} could not be started: {error}") from None
    if check and done.returncode:
        last_words = " ".join(done.stdout.strip().splitlines()[-3:])[-600:]
        raise ToolError(f"{name} failed with status {done.returncode}: {last_words}")
    return done
