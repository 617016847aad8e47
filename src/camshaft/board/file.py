"""A board's file: how to copy to it and run there."""

import os
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from camshaft.config import Settings, read_toml, validate
from camshaft.errors import suggest
from camshaft.units import parse_duration_ms

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_MACHINES = {"arm64": "aarch64", "amd64": "x86_64", "x86-64": "x86_64"}
_EMULATOR = re.compile(r"qemu-.+|FVP_.+|renode")
_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_OF_SHELLS = {"machine", "folder", "launcher", "temperatures", "environment"}
_LONGEST_MS = 86_400_000


def machine_name(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return _MACHINES.get(given.strip().lower(), given.strip().lower())


def _text(given: str) -> str:
    if "\0" in given:
        raise ValueError("it holds a NUL, which no command can take")
    return given


def _word(given: str) -> str:
    if not re.fullmatch(r"[\w\[][\w.:@%\[\]\\-]*", given):
        raise ValueError(f"{given!r} is not a plain name")
    return given


def _variable(given: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", given, re.ASCII):
        raise ValueError(f"{given!r} is not a name of letters, digits and underscores")
    return given


def _spelled(given: Any) -> Any:
    """TOML's own truth values and numbers, as ssh and a shell take them."""
    if isinstance(given, bool):
        return "yes" if given else "no"
    return str(given) if isinstance(given, int) else given


def _split(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    words = shlex.split(given.replace("\xa0", " "))  # as a web page gives its spaces
    if found := _OPERATORS.intersection(words):
        raise ValueError(f"no shell runs it, so '{min(found)}' cannot work. Put it in a script")
    return words


def _limit_ms(given: Any) -> float:
    if not 0 < (limit_ms := parse_duration_ms(given)) <= _LONGEST_MS:
        raise ValueError(f"'{given}' should be over 0, and at most a day")
    return limit_ms


Text = Annotated[str, BeforeValidator(_spelled), AfterValidator(_text)]
Word = Annotated[str, AfterValidator(_word)]
Variable = Annotated[str, AfterValidator(_variable)]
Command = Annotated[tuple[Text, ...], BeforeValidator(_split)]
LimitMs = Annotated[float, BeforeValidator(_limit_ms)]


class Ssh(Settings):
    """What is left out comes from the user's own ssh configuration."""

    host: Word
    user: Word | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    identity: Text | None = None
    config: Text | None = None
    options: dict[Variable, Text] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.host.count(":") == 1:
            raise ValueError(f"the host '{self.host}' has a port in it. Give that as `port`")
        return self


class Adb(Settings):
    serial: Text | None = None
    program: Command = Field(default=("adb",), min_length=1)


class Commands(Settings):
    """`run` reaches a board that has a shell. One that has none is given `flash` and `start`."""

    run: Command = ()
    send: Command = Field(default=(), alias="copy")
    fetch: Command = ()
    flash: Command = ()
    start: Command = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        flashed = bool(self.flash or self.start)
        if flashed == bool(self.run or self.send or self.fetch) or not (self.run or self.start):
            raise ValueError("give `run` for a board that has a shell, or else `flash` and `start`")
        for key, words, needed, optional in (
            ("run", self.run, ["command"], []),
            ("copy", self.send, ["local", "remote"], []),
            ("fetch", self.fetch, ["local", "remote"], []),
            ("flash", self.flash, ["project"], []),
            ("start", self.start, ["arguments"], ["project"]),
        ):
            found = [name for word in words for name in PLACEHOLDER.findall(word)]
            known = needed + optional
            if name := next((x for x in found if x not in known), None):
                raise ValueError(f"'{key}' cannot have {{{name}}}. {suggest(name, known)}")
            if words and (name := next((x for x in needed if x not in found), None)):
                raise ValueError(f"'{key}' needs {{{name}}} in it")
        return self


class Board(Settings):
    version: Literal[1] = 1
    machine: Annotated[str, BeforeValidator(machine_name)] | None = None
    folder: Text = ""
    launcher: Command = ()
    timeout: LimitMs = 120_000
    connect_timeout: LimitMs = 15_000
    build_timeout: LimitMs = 1_800_000
    temperatures: (
        Annotated[tuple[Text, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
        | None
    ) = None
    temperature_unit: Literal["mC", "C"] | None = None
    emulated: bool | None = None
    environment: dict[Variable, Text] = {}
    ssh: Ssh | None = None
    adb: Adb | None = None
    commands: Commands | None = None
    _path: Path

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(table is not None for table in (self.ssh, self.adb, self.commands)) != 1:
            raise ValueError("Give exactly one of the tables [ssh], [adb] and [commands]")
        if self.commands and self.commands.start and (given := self.model_fields_set & _OF_SHELLS):
            raise ValueError(f"'{min(given)}' is of no use for a board that has no shell")
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def name(self) -> str:
        return self._path.name.encode(errors="replace").decode()

    @property
    def emulator(self) -> str | None:
        """The sign, in the file itself, that this is no real board."""
        if self.emulated is not None:
            return f"{self.name} says that it is emulated" if self.emulated else None
        own = self.commands or Commands.model_construct()
        words = (*self.launcher, *own.run, *own.flash, *own.start)
        names = [x for word in words if _EMULATOR.fullmatch(x := PurePosixPath(word).name)]
        if self.adb and (self.adb.serial or "").startswith("emulator-"):
            names.append("Android's emulator")
        return f"{self.name} runs {names[0]}" if names else None

    def local(self, path: str) -> Path:
        """A file of this machine, from the folder of the board's file."""
        return self._path.parent / Path(path.replace("\\", "/")).expanduser()


def read_board(path: str | os.PathLike[str]) -> Board:
    path = Path(path).expanduser()
    board = validate(Board, read_toml(path), str(path))
    board._path = path.absolute()
    return board
