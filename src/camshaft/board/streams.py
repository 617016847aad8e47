"""The lines that a deployed program prints for its frames: as it runs, or from its log."""

import subprocess
from collections.abc import Generator, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from camshaft.board.file import Board
from camshaft.board.link import connect
from camshaft.errors import InputError, ToolError
from camshaft.tool import last_words, started_apart

PROGRAM = "run"
LINE_CHARACTERS = 1 << 24  # a longer line is read in pieces, and so counts as damaged
Lines = Generator[str, None, None]


def of_log(file: IO[bytes]) -> Iterator[str]:
    text = TextIOWrapper(file, "utf-8-sig", "replace")
    return iter(lambda: text.readline(LINE_CHARACTERS), "")


def of_log_on(board: Board, remote: str) -> Lines:
    """It follows the file as that grows, and through rotations."""
    with connect(board) as link:
        link.run(["head", "-c", "1", "--", remote])  # tail would wait for a missing file
        yield from link.lines(["tail", "-n", "+1", "-F", "--", remote])


def of_program(folder: Path, inputs: Sequence[Path], options: Sequence[str]) -> Lines:
    words = [str(_program(folder).absolute()), "--stream", *options]
    words += [str(path.absolute()) for path in inputs]
    with TemporaryFile() as errors:
        with started_apart(words, Path(), 0, subprocess.PIPE, errors) as child:
            assert child.stdout
            yield from of_log(child.stdout)
            status = child.wait()
        errors.seek(0)
        if status:
            said = last_words(errors.read().decode(errors="replace"))
            raise ToolError(f"{folder / PROGRAM} ended with the status {status}. {said}")


def of_program_on(
    board: Board, folder: Path, inputs: Sequence[Path], options: Sequence[str]
) -> Lines:
    """It copies the project and the inputs there, and removes them after."""
    _program(folder)
    with connect(board) as link, TemporaryDirectory() as scratch:
        names = [Path(scratch, f"input-{number}.raw") for number in range(len(inputs))]
        for name, path in zip(names, inputs, strict=True):
            name.symlink_to(path.resolve(strict=True))
        frames, project = link.send(Path(scratch), names), link.send(folder, folder.iterdir())
        words = [f"./{PROGRAM}", "--stream", *options, *(f"{frames}/{x.name}" for x in names)]
        yield from link.lines([*board.launcher, *words], project)


def _program(folder: Path) -> Path:
    if not (folder / PROGRAM).is_file():
        raise InputError(
            f"{folder} has no program '{PROGRAM}'. Name a folder that `camshaft deploy` wrote and "
            "built, or a log of `run --stream`."
        )
    return folder / PROGRAM
