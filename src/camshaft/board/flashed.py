"""A board with no shell, which the user's commands flash and start."""

import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from shutil import copytree

from camshaft.board.file import Board, Commands
from camshaft.board.shell import as_text, sentence
from camshaft.board.transport import filled
from camshaft.errors import ToolError
from camshaft.tool import run_apart


class Flashed:
    """Stands where a `Link` does. The firmware reaches the project's folder by semihosting."""

    machine, session = None, 0  # the target itself names the processor

    def __init__(self, board: Board, commands: Commands) -> None:
        self.board, self._commands, self._holds = board, commands, ""
        self.emulator = board.emulator

    def recover(self) -> bool:
        return True  # the next `flash` or `start` resets it

    def send(self, root: Path, files: Iterable[Path]) -> str:
        return str(root)

    def start(self, project: str, arguments: Sequence[str]) -> str:
        """Gives what the firmware printed. It is flashed first, unless it was the last to run."""
        held, self._holds = self._holds, ""
        if self._commands.flash and held != project:
            self._run("flash", filled(self._commands.flash, project=project))
        line = " ".join(arguments)
        printed = self._run("start", filled(self._commands.start, project=project, arguments=line))
        self._holds = project
        return printed

    def fetch(self, remote: str, folder: Path) -> None:
        if Path(remote).is_dir():
            copytree(remote, folder, dirs_exist_ok=True)

    def temperatures(self) -> dict[str, float]:
        return {}

    def _run(self, key: str, words: Sequence[str]) -> str:
        board = self.board
        done = run_apart(words, board.path.parent, subprocess.DEVNULL, board.timeout / 1e3)
        printed = done.stdout + done.stderr
        if done.returncode:
            raise ToolError(
                f"The `{key}` of {board.name} failed with status {done.returncode}: "
                f"{sentence(printed)}"
            )
        return as_text(printed)
