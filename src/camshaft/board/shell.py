"""One line of a board's shell, run so that it leaves no process behind.

The line has a process group of its own. That ends with it, at its time limit, and when our end of
its input closes. Marks set its output apart from a login's, and carry its status, which an old
adbd drops.
"""

import os
import re
import secrets
import subprocess
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from shlex import join, quote
from tempfile import TemporaryFile
from typing import IO

from camshaft.board.file import Board
from camshaft.board.transport import Transport
from camshaft.errors import ToolError
from camshaft.tool import last_words, run_apart, started_apart

_NEEDS = "command -v setsid >/dev/null || echo setsid: not found >&2"
_END = "kill -9 -$$"
# A first line arms it, as not every transport passes input on.
_LEASH = f"exec 3<&0 </dev/null; (read -r armed <&3 && cat <&3 >/dev/null && {_END}) &"


class LostError(ToolError):
    """The board did not answer, or dropped off."""


@dataclass(frozen=True)
class Shell:
    board: Board
    transport: Transport

    def run(
        self, line: str, what: str, limit_ms: float | None = None, data: IO[bytes] | None = None
    ) -> bytes:
        """Gives the line's output. `data` is its input, and `what` names it in an error.

        A `limit_ms` of 0 is for a line that takes no longer than connecting does.
        """
        limit_ms = self.board.timeout if limit_ms is None else limit_ms
        mark, limit_s = secrets.token_hex(6), ceil((limit_ms or self.board.connect_timeout) / 1e3)
        timer = f"(sleep {limit_s}; echo; echo {mark} late; {_END}) &"
        words = self._guarded(line, mark, timer if data else f"{_LEASH} {timer}")
        patience_s = self.board.connect_timeout / 1e3 + (limit_s if limit_ms else 0)
        with _leash() as held:
            done = self._local(words, patience_s, data or held)
        if not (begun := re.search(rf"{mark}(\r*\n)".encode(), done.stdout)):
            raise self._lost("cannot be reached", done.stderr or done.stdout)
        content, _, status = done.stdout[begun.end() :].partition(begun[1] + f"{mark} ".encode())
        self._check(what, status, done.stderr, content)
        return content

    def lines(self, line: str, what: str) -> Generator[str, None, None]:
        """Gives the line's output as it comes, less empty lines."""
        mark, status, last = secrets.token_hex(6), b"", b""
        words, folder = self._guarded(line, mark, _LEASH), self.board.path.parent
        with _leash() as held, TemporaryFile() as errors:
            with started_apart(words, folder, held, subprocess.PIPE, errors) as child:
                assert child.stdout
                any(mark.encode() in printed for printed in child.stdout)
                for printed in child.stdout:
                    if status := printed.partition(f"{mark} ".encode())[2]:
                        break
                    if printed.strip():
                        yield as_text(last := printed).rstrip("\n")
                child.communicate()
            errors.seek(0)
            self._check(what, status, errors.read(), last)

    def transfer(self, words: Sequence[str]) -> None:
        """Runs a command of this machine that copies a file."""
        done = self._local(words, self.board.timeout / 1e3, subprocess.DEVNULL)
        if done.returncode:
            raise self._lost("failed to copy a file", done.stderr or done.stdout)

    def _guarded(self, line: str, mark: str, guards: str) -> list[str]:
        marked = f"echo {mark}; ({line}); status=$?; echo; echo {mark} $status"
        script = quote(f"exec 2>&4; {guards} {marked}; {_END}")
        # The shell that waits for it would add "Killed" to its errors.
        quiet = f"{_NEEDS}; exec 4>&2 2>/dev/null; setsid sh -c {script}; exit 0"
        return self.transport.run(join(["sh", "-c", quiet]))

    def _check(self, what: str, status: bytes, errors: bytes, content: bytes) -> None:
        name, number = self.board.name, as_text(status).partition("\n")[0]
        if not number:
            raise self._lost("dropped off", errors)
        if number == "late":
            raise ToolError(f"{what} hung on {name}, and was ended at its time limit.")
        if number != "0":
            said = sentence(errors.strip() or content)
            raise ToolError(f"{what} failed on {name} with status {number}: {said}")

    def _local(
        self, words: Sequence[str], limit_s: float, stdin: int | IO[bytes]
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return run_apart(words, self.board.path.parent, stdin, limit_s)
        except ToolError as error:
            raise self._lost("does not answer", os.fsencode(str(error))) from error

    def _lost(self, what: str, said: bytes) -> LostError:
        advice = self.transport.advice
        return LostError(f"The board of {self.board.name} {what}: {sentence(said)} {advice}")


def as_text(printed: bytes) -> str:
    return printed.decode(errors="replace").replace("\r", "")


def sentence(printed: bytes) -> str:
    return f"{last_words(as_text(printed)).removesuffix('.') or 'it said nothing'}."


@contextmanager
def _leash() -> Iterator[int]:
    """An input of one line, which stays open while this process lives."""
    far, near = os.pipe()
    try:
        os.write(near, b"\n")
        yield far
    finally:
        os.close(far)
        os.close(near)
