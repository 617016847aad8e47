"""A link to a board that has a shell: commands, files, and a folder of our own there."""

import io
import logging
import os
import secrets
import tarfile
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from shlex import join, quote
from tempfile import NamedTemporaryFile, TemporaryDirectory

from camshaft.board import sensors
from camshaft.board.file import Board, machine_name
from camshaft.board.shell import LostError, Shell, as_text
from camshaft.board.transport import transport_for
from camshaft.errors import InputError, ToolError

LOG = logging.getLogger("camshaft")
RETRY_S = 1
# The kernel's own machine differs from `uname`'s under qemu-user.
_GREETING = (
    "command -v tar >/dev/null || { echo tar: not found >&2; exit 1; }; uname -m; "
    "echo $(cat /proc/sys/kernel/arch 2>/dev/null); "
    "grep -l QEMU /proc/cpuinfo 2>/dev/null; "
    "grep -l dummy-virt /proc/device-tree/compatible 2>/dev/null; true"
)


class Link:
    """`machine` is what programs there are built for. `emulator` says why it is no real board."""

    def __init__(self, board: Board, stack: ExitStack) -> None:
        self.board, self._transport, self._stack = board, transport_for(board), stack
        self._shell = Shell(board, self._transport)
        self.session = 0  # how often it came back, perhaps restarted and without our files
        self.machine, self.emulator = self._greet()

    def _greet(self) -> tuple[str, str | None]:
        board = self.board
        said = as_text(self._shell.run(_GREETING, "The first command", 0))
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

    def recover(self) -> bool:
        """Waits, for as long as a command may take, until a board that dropped off is back."""
        self.session += 1
        vars(self).pop("_folder", None)
        deadline_s = time.monotonic() + self.board.timeout / 1e3
        while time.monotonic() < deadline_s:
            with suppress(ToolError):
                self._greet()
                return True
            time.sleep(RETRY_S)
        return False

    def build(self, project: str, scripts: Sequence[str]) -> None:
        """Builds a project that was sent there: by its own scripts, and then by CMake."""
        steps = [
            *(["sh", x] for x in scripts),
            ["cmake", "-B", "build"],
            ["cmake", "--build", "build"],
        ]
        for words in (*steps, ["cp", "build/run", "."]):
            self._shell.run(
                self._line(words, project), f"'{join(words)}'", self.board.build_timeout
            )

    def start(self, project: str, arguments: Sequence[str]) -> str:
        """Runs a project's program that was sent there, through the board's launcher."""
        words = [*self.board.launcher, "./run", *arguments]
        return as_text(self._shell.run(self._line(words, project), "The program"))

    def run(self, words: Sequence[str], folder: str = "") -> str:
        """Gives a program's output. It has the board's environment, and its words stay text."""
        return as_text(self._shell.run(self._line(words, folder), _called(words)))

    def lines(self, words: Sequence[str], folder: str = "") -> Generator[str, None, None]:
        """Like `run`, line by line and with no time limit. Closing it ends the program."""
        return self._shell.lines(self._line(words, folder), _called(words))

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
                self._shell.transfer(self._transport.send(packed.name, f"{remote}.tar"))
                name = quote(f"{remote}.tar")
                self._shell.run(f"{unpack} {name} && rm {name}", "The copy")
            else:
                what = "The copy, through the input of its command,"
                self._shell.run(f"{unpack} -", what, data=packed)
        return remote

    def read(self, remote: str) -> bytes:
        """Gives the content of a file on the board."""
        if not self._transport.fetch:
            return self._shell.run(f"cat <{quote(remote)}", "Reading a file")
        with TemporaryDirectory(prefix="camshaft-") as folder:
            self._shell.transfer(self._transport.fetch(f"{folder}/file", remote))
            if not Path(folder, "file").is_file():
                raise ToolError(f"{self.board.name}: fetching {remote} wrote no file here.")
            return Path(folder, "file").read_bytes()

    def fetch(self, remote: str, folder: Path) -> None:
        """Copies the plain files of one of our folders there into one here."""
        line = f"cd {quote(remote)} && tar cf"
        if self._transport.fetch:
            self._shell.run(f"{line} {quote(f'{remote}.tar')} .", "Packing the outputs")
            packed = self.read(f"{remote}.tar")
        else:
            packed = self._shell.run(f"{line} - .", "Packing the outputs")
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
        return sensors.read(as_text(self._shell.run(line, "Reading the temperatures")), self.board)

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
                made = self._shell.run(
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
            self._shell.run(f"rm -rf {quoted}", "Removing our folder", 0)
        except ToolError as error:
            LOG.warning("%s stays on the board. %s", quoted, error)

    def _line(self, words: Sequence[str], folder: str) -> str:
        steps = [f"cd {quote(folder)}"] if folder else []
        steps += [f"export {key}={quote(value)}" for key, value in self.board.environment.items()]
        return " && ".join([*steps, f"exec {join(words)}"])


@contextmanager
def connect(board: Board) -> Iterator[Link]:
    """Checks that the board answers, and is what its file says. Our folder there goes after."""
    with ExitStack() as stack:
        yield Link(board, stack)


def _called(words: Sequence[str]) -> str:
    return f"'{PurePosixPath(words[0]).name}'"


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Root's tar would give it to whoever has our user's number, and a board's clock may be off."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member
