"""A link to a board that has a shell: commands, files, and a folder of our own there."""

import io
import logging
import os
import re
import secrets
import subprocess
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from math import ceil
from pathlib import Path, PurePosixPath
from shlex import join, quote
from tempfile import NamedTemporaryFile, TemporaryDirectory, TemporaryFile
from typing import IO

from camshaft.board import sensors
from camshaft.board.file import Board, machine_name
from camshaft.board.transport import transport_for
from camshaft.errors import InputError, ToolError
from camshaft.tool import last_words, run_apart, time_limit

LOG = logging.getLogger("camshaft")
# A command has a process group of its own, which ends with it, at its time limit, and when our end
# of its input closes. The last is armed by a first line, as not every transport passes input on.
# Marks set its output apart from a login's, and carry its status, which an old adbd drops.
_GUARDED = (
    "exec 3<&0; (sleep {limit_s}; echo; echo {mark} late; kill -9 -$$) & {leash}"
    "echo {mark}; ({line}) {no_input}; status=$?; echo; echo {mark} $status; kill -9 -$$"
)
_LEASH = "(read -r armed <&3 && cat <&3 >/dev/null && kill -9 -$$) & "
_GROUPED = "{{ setsid sh -c {script} 2>&4; }} 4>&2 2>/dev/null; exit 0"
# The kernel's own machine differs from `uname`'s under qemu-user.
_GREETING = (
    "command -v tar >/dev/null || { echo tar: not found >&2; exit 1; }; uname -m; "
    "echo $(cat /proc/sys/kernel/arch 2>/dev/null); "
    "grep -l QEMU /proc/cpuinfo 2>/dev/null; "
    "grep -l dummy-virt /proc/device-tree/compatible 2>/dev/null; true"
)


class LostError(ToolError):
    """The board did not answer, or dropped off."""


class Link:
    """`machine` is what programs there are built for. `emulator` says why it is no real board."""

    def __init__(self, board: Board, stack: ExitStack) -> None:
        self.board, self._transport, self._stack = board, transport_for(board), stack
        self.machine, self.emulator = self.greet()

    def greet(self) -> tuple[str, str | None]:
        board = self.board
        said = self._text(self._shell(_GREETING, "The first command", board.connect_timeout))
        found, kernel, *signs = map(str.strip, (said + "\n").split("\n"))
        found, emulator = machine_name(found), board.emulator
        if board.machine not in (None, found) and not emulator:
            raise InputError(
                f"{board.name} gives the machine as {board.machine}, but the board is {found}. "
                "Check that it names the right board."
            )
        if board.emulated is None and (any(signs) or machine_name(kernel) not in ("", found)):
            emulator = emulator or f"{board.name} reaches a machine that looks like QEMU's"
        return board.machine or found, emulator

    def run(self, words: Sequence[str], folder: str = "") -> str:
        """Gives a program's output. It has the board's environment, and its words stay text."""
        steps = [f"cd {quote(folder)}"] if folder else []
        steps += [f"export {key}={quote(value)}" for key, value in self.board.environment.items()]
        line = " && ".join([*steps, f"exec {join(words)}"])
        return self._text(self._shell(line, f"'{PurePosixPath(words[0]).name}'"))

    def send(self, root: Path, files: Iterable[Path]) -> str:
        """Copies files to a new folder on the board, as they lie under `root`, and gives that."""
        remote = f"{self._folder}/{secrets.token_hex(4)}"
        unpack = f"mkdir {quote(remote)} && cd {quote(remote)} && tar xf"
        with NamedTemporaryFile(suffix=".tar") as packed:
            with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
                archive.dereference = True
                for path in files:
                    archive.add(path, str(path.relative_to(root)), filter=_anonymous)
            packed.seek(0)
            if self._transport.send:
                self._transfer(self._transport.send(packed.name, f"{remote}.tar"))
                name = quote(f"{remote}.tar")
                self._shell(f"{unpack} {name} && rm {name}", "The copy")
            else:
                self._shell(f"{unpack} -", "The copy", data=packed)
        return remote

    def read(self, remote: str) -> bytes:
        """Gives the content of a file on the board."""
        if not self._transport.fetch:
            return self._shell(f"cat <{quote(remote)}", "Reading a file")
        with TemporaryDirectory(prefix="camshaft-") as folder:
            self._transfer(self._transport.fetch(f"{folder}/file", remote))
            if not Path(folder, "file").is_file():
                raise ToolError(f"{self.board.name}: fetching {remote} wrote no file here.")
            return Path(folder, "file").read_bytes()

    def fetch(self, remote: str, folder: Path) -> None:
        """Copies the plain files of one of our folders there into one here."""
        line = f"cd {quote(remote)} && tar cf"
        if self._transport.fetch:
            self._shell(f"{line} {quote(f'{remote}.tar')} .", "Packing the outputs")
            packed = self.read(f"{remote}.tar")
        else:
            packed = self._shell(f"{line} - .", "Packing the outputs")
        try:
            with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
                for member in archive:
                    name = PurePosixPath(member.name).name
                    if member.isfile() and (content := archive.extractfile(member)):
                        (folder / name).write_bytes(content.read())
        except tarfile.TarError as error:
            raise ToolError(
                f"The outputs from {self.board.name} came damaged: {error}. If its `run` command "
                "passes only text, give it `fetch`."
            ) from error

    def temperatures(self) -> dict[str, float]:
        """Reads each sensor, in degrees Celsius."""
        if not (line := sensors.command(self.board)):
            return {}
        return sensors.read(self._text(self._shell(line, "Reading the temperatures")), self.board)

    @cached_property
    def _folder(self) -> str:
        """Made for this link under a name of chance, so that removing it harms nothing else."""
        given = self.board.folder or self._transport.folder
        home, rest = ('"$HOME"/', given[2:]) if f"{given}/".startswith("~/") else ("", given)
        parent = home + quote(rest if rest.startswith("/") else f"./{rest}")
        own = f"{parent}/camshaft-{secrets.token_hex(8)}"
        with ExitStack() as undo:
            undo.callback(self._remove, own)
            try:
                made = self._shell(
                    f"mkdir -p {parent} && mkdir -m 700 {own} && cd {own} && pwd", "Making a folder"
                )
            except LostError:
                raise
            except ToolError as error:
                undo.pop_all()
                raise ToolError(f"{error} Name a `folder` that may be written.") from error
            self._stack.push(undo.pop_all())
        return os.fsdecode(made).rstrip("\r\n")

    def _remove(self, quoted: str) -> None:
        try:
            self._shell(f"rm -rf {quoted}", "Removing our folder", self.board.connect_timeout)
        except ToolError as error:
            LOG.warning("%s stays on the board. %s", quoted, error)

    def _shell(
        self, line: str, what: str, limit_ms: float = 0, data: IO[bytes] | None = None
    ) -> bytes:
        """Runs a line of the board's shell, with `data` as its input, and gives its output."""
        board, mark = self.board, secrets.token_hex(6)
        limit_s = ceil((limit_ms or board.timeout) / 1e3)
        leash, no_input = ("", "") if data else (_LEASH, "</dev/null 3<&-")
        script = _GUARDED.format(
            limit_s=limit_s, mark=mark, leash=leash, line=line, no_input=no_input
        )
        words = self._transport.run(join(["sh", "-c", _GROUPED.format(script=quote(script))]))
        with TemporaryFile() as output, _leash() as held:
            patience_s = board.connect_timeout / 1e3 + (0 if limit_ms else limit_s)
            errors = self._local(words, patience_s, data or held, output).stdout
            output.seek(0)
            printed = output.read()
        begun = re.search(rf"{mark}(\r*\n)".encode(), printed)
        if not begun:
            raise self._lost("cannot be reached", errors or self._text(printed))
        content, ended, status = printed[begun.end() :].partition(begun[1] + f"{mark} ".encode())
        if not ended:
            raise self._lost("dropped off", errors)
        if status.startswith(b"late"):
            raise ToolError(
                f"{what} hung on {board.name}, and was ended after its `timeout` of {limit_s} s."
            )
        if not status.startswith(b"0"):
            said = last_words(errors) if errors.strip() else last_words(self._text(content))
            number = self._text(status).partition("\n")[0]
            raise ToolError(f"{what} failed on {board.name} with status {number}: {_stop(said)}")
        return content

    def _transfer(self, words: Sequence[str]) -> None:
        with TemporaryFile() as output:
            done = self._local(words, self.board.timeout / 1e3, subprocess.DEVNULL, output)
            if done.returncode:
                output.seek(0)
                raise self._lost("failed to copy a file", done.stdout or self._text(output.read()))

    def _local(
        self, words: Sequence[str], limit_s: float, stdin: int | IO[bytes], stdout: IO[bytes]
    ) -> subprocess.CompletedProcess[str]:
        try:
            with time_limit(limit_s):
                return run_apart(words[0], words, self.board.path.parent, stdin, stdout)
        except ToolError as error:
            raise self._lost("does not answer", str(error)) from error

    def _lost(self, what: str, said: str) -> LostError:
        cause = _stop(last_words(said))
        return LostError(f"The board of {self.board.name} {what}: {cause} {self._transport.advice}")

    @staticmethod
    def _text(printed: bytes) -> str:
        return printed.decode(errors="replace").replace("\r", "")


@contextmanager
def connect(board: Board) -> Iterator[Link]:
    """Checks that the board answers, and is what its file says. Our folder there goes after."""
    with ExitStack() as stack:
        yield Link(board, stack)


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


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Root's tar would give it to whoever has our user's number, and a board's clock may be off."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def _stop(said: str) -> str:
    return f"{said.removesuffix('.') or 'it said nothing'}."
