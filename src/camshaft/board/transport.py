"""The commands on this machine that reach a board: ssh, adb, or the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from camshaft.board.file import PLACEHOLDER, Adb, Board, Commands, Ssh
from camshaft.errors import InputError

Transfer = Callable[[str, str], list[str]]  # of a local file and a remote one


@dataclass(frozen=True)
class Transport:
    """`run` hands one line to the board's shell. Files with no command go by its streams."""

    run: Callable[[str], list[str]]
    send: Transfer | None = None
    fetch: Transfer | None = None
    folder: str = "/tmp"
    advice: str = "Check that its `run` command reaches a shell there."


def transport_for(board: Board) -> Transport:
    if board.ssh:
        return _ssh(board, board.ssh)
    if board.adb:
        return _adb(board.adb)
    if not (board.commands and board.commands.run):
        raise InputError(f"{board.name} is flashed, and has no shell to run this in.")
    return _own(board.commands)


def filled(words: Sequence[str], **values: str) -> list[str]:
    """Each word stays one word, whatever the values hold."""
    return [PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]


def _ssh(board: Board, ssh: Ssh) -> Transport:
    def file(key: str, name: str) -> str:
        if not (path := board.local(name)).is_file():
            raise InputError(f"{board.path}: 'ssh.{key}' names {path}, which is no file.")
        return str(path)

    # ssh takes an option's first value, so these hold whatever the user's say.
    options = ["BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none"]
    options += [f"{key}={value}" for key, value in ssh.options.items()]
    options += [f"ConnectTimeout={ceil(board.connect_timeout / 1e3)}", "ServerAliveInterval=10"]
    if ssh.identity:
        escaped = file("identity", ssh.identity).replace("%", "%%").replace('"', '\\"')
        options += [f'IdentityFile="{escaped}"', "IdentitiesOnly=yes"]
    words = ["ssh", "-T", "-a", "-x", *(word for option in options for word in ("-o", option))]
    config = ssh.config and file("config", ssh.config)
    for flag, value in (("-F", config), ("-l", ssh.user), ("-p", ssh.port)):
        if value:
            words += [flag, str(value)]
    return Transport(
        lambda line: [*words, "--", ssh.host, line],
        advice="Check that ssh logs in there by a key, and asks nothing.",
    )


def _adb(adb: Adb) -> Transport:
    """An old adbd mangles streams, so files go by push and pull."""
    words = [*adb.program, *(("-s", adb.serial) if adb.serial else ())]
    return Transport(
        lambda line: [*words, "shell", line],
        lambda local, remote: [*words, "push", local, remote],
        lambda local, remote: [*words, "pull", remote, local],
        "/data/local/tmp",
        "Check that `adb devices` lists it.",
    )


def _own(commands: Commands) -> Transport:
    def transfer(words: Sequence[str]) -> Transfer | None:
        return (lambda local, remote: filled(words, local=local, remote=remote)) if words else None

    return Transport(
        lambda line: filled(commands.run, command=line),
        transfer(commands.send),
        transfer(commands.fetch),
    )
