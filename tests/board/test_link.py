"""Commands and files through each transport, and what a board that misbehaves costs."""

import platform
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from camshaft import InputError
from camshaft.board import connect, read_board
from camshaft.board.shell import LostError
from tests.board.boards import SHELL, adb_board, local_board, script, write_board
from tests.board.sshd import free_port

ODD = "a b'c\"d $(touch gone) `touch gone`; *\\ {remote} é%"
COPYING = {
    "run": "sh -c 'sh -c \"$0\" </dev/null' {command}",  # which passes no input on
    "copy": "cp {local} {remote}",
    "fetch": "cp {remote} {local}",
}


@pytest.fixture(params=["ssh", "adb", "shell", "copying"])
def board(request, tmp_path):
    def made(**keys):
        if request.param == "adb":
            return read_board(adb_board(tmp_path, **keys))
        if request.param == "ssh":
            return read_board(write_board(tmp_path, ssh=request.getfixturevalue("ssh"), **keys))
        commands = SHELL if request.param == "shell" else COPYING
        return read_board(write_board(tmp_path, commands=commands, **keys))

    return made


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never came to that")


def is_gone(pid_file):
    try:
        return ") Z " in Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except OSError:
        return True


def hanging(folder):
    """A program whose child would outlive it."""
    return ["sh", "-c", 'sleep 600 & echo $! > "$0.new"; mv "$0.new" "$0"; wait', f"{folder}/pid"]


def test_names_stay_text_files_arrive_whole_and_only_our_folder_goes(board, tmp_path):
    parent, here, back = tmp_path / ODD, tmp_path / "here", tmp_path / "back"
    for folder in (parent, here, back):
        folder.mkdir()
    (parent / "theirs").write_text("kept")
    content = bytes(range(256)) * 300 + b"\r\n"
    (here / ODD).write_bytes(content)
    program = script(here / "program", 'mkdir out; cp "$1" out; printf "%s\\n" "$1" "$VALUE"')
    with connect(board(folder=parent, environment={"VALUE": ODD})) as link:
        assert (link.machine, link.emulator) == (platform.machine(), None)
        remote = link.send(here, [here / ODD, program])
        assert Path(remote).parent.parent == parent
        assert link.run(["./program", ODD], remote) == f"{ODD}\n{ODD}\n"
        link.fetch(f"{remote}/out", back)
        assert link.read(f"{remote}/{ODD}") == (back / ODD).read_bytes() == content
    assert list(parent.iterdir()) == [parent / "theirs"]
    assert not list(tmp_path.rglob("gone"))


def test_a_failure_is_told_and_a_hang_is_ended_with_its_children(board, tmp_path):
    failed = r"'sh' failed on board\.toml with status 3: no luck\.$"
    with connect(board()) as link, pytest.raises(InputError, match=failed):
        link.run(["sh", "-c", "echo no luck >&2; exit 3"])
    with connect(board(timeout="1s")) as link, pytest.raises(InputError, match="hung on board"):
        link.run(hanging(tmp_path))
    until(lambda: is_gone(tmp_path / "pid"))


@pytest.mark.parametrize("board", ["ssh", "shell"], indirect=True)
def test_lines_come_while_a_program_runs_and_closing_them_ends_it(board, tmp_path):
    with connect(board()) as link:
        lines = link.lines(["sh", "-c", "sleep 600 & echo $!; wait"])
        (tmp_path / "pid").write_text(next(lines))
        assert not is_gone(tmp_path / "pid")
        lines.close()
        until(lambda: is_gone(tmp_path / "pid"))
        assert list(link.lines(["printf", r"a\nb"])) == ["a", "b"]
        with pytest.raises(InputError, match="with status 3: no luck"):
            list(link.lines(["sh", "-c", "echo no luck >&2; exit 3"]))


def test_the_boards_program_ends_when_we_are_killed(ssh, tmp_path):
    program = (
        "import sys; from camshaft.board import connect, read_board\n"
        "with connect(read_board(sys.argv[1])) as link: link.run(sys.argv[2:])"
    )
    path = write_board(tmp_path, ssh=ssh, timeout="10min")
    with subprocess.Popen([sys.executable, "-c", program, path, *hanging(tmp_path)]) as ours:
        until((tmp_path / "pid").exists)
        ours.kill()
    until(lambda: is_gone(tmp_path / "pid"))


def test_ssh_never_asks(ssh, tmp_path):
    def refusal(**changes):
        with pytest.raises(LostError) as error, connect(read_board(path(**changes))):
            pass
        return str(error.value)

    def path(**changes):
        return write_board(tmp_path, ssh=ssh | changes)

    unknown = {"UserKnownHostsFile": "/dev/null", "BatchMode": False}
    assert "Host key verification failed" in refusal(options=unknown)
    assert "Permission denied" in refusal(identity=ssh["identity"].with_name("host"))
    assert "Connection refused" in refusal(port=free_port())
    key = shutil.copy(ssh["identity"], tmp_path / 'my "key" %h')
    with connect(read_board(path(identity=key.name))) as link:
        assert link.run(["echo", "in"]) == "in\n"


def test_a_board_that_never_answers_is_given_up(ssh, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        table = ssh | {"port": silent.getsockname()[1]}
        board = read_board(write_board(tmp_path, ssh=table, connect_timeout="0.3s"))
        with pytest.raises(LostError, match="does not answer"), connect(board):
            pass


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"machine": "riscv64"}, "gives the machine as riscv64, but the board is"),
        ({"folder": "/dev/null/x"}, "Name a `folder` that may be written"),
        ({"commands": {"run": "no-such-tool {command}"}}, "no-such-tool could not be started"),
        ({"commands": {"run": "true {command}"}}, "cannot be reached: it said nothing"),
        ({"commands": {"start": "echo {arguments}"}, "folder": None}, "has no shell"),
    ],
)
def test_a_wrong_board_is_named(tmp_path, keys, said):
    board = read_board(local_board(tmp_path, **keys))
    with pytest.raises(InputError, match=said), connect(board) as link:
        link.send(tmp_path, [])


def test_adb_names_a_missing_device(tmp_path):
    board = read_board(adb_board(tmp_path, "other"))
    with pytest.raises(LostError, match=r"'other' not found\. Check that `adb d"), connect(board):
        pass


def test_temperatures_are_read_by_zone(tmp_path):
    def read(**keys):
        with connect(read_board(local_board(tmp_path, **keys))) as link:
            return link.temperatures()

    zones = {"cpu": "47250", "cv0": "-256000", "PMIC-Die": "100000", "off": "", "gpu": "-5000"}
    for kind, value in zones.items():
        (zone := tmp_path / f"zone {kind}").mkdir()
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{value}\n")
    assert read(temperatures=f"{tmp_path}/zone */temp") == {"cpu": 47.25, "gpu": -5}
    assert read(temperatures=[]) == {}
    (own := tmp_path / "degrees").write_text("61.5")
    assert read(temperatures=[own], temperature_unit="C") == {str(own): 61.5}
    with pytest.raises(InputError, match=r"reads 61\.5, where Linux gives thousandths"):
        read(temperatures=[own])
    with pytest.raises(InputError, match="no temperature can be read from /no/such"):
        read(temperatures="/no/such")
