"""A board's file, and the mistakes that people make in it."""

import re
from pathlib import Path

import pytest

from camshaft import InputError
from camshaft.board import read_board
from camshaft.board.file import Adb, Board, Commands, Ssh
from camshaft.board.transport import transport_for

DOCS = Path(__file__).parents[2] / "docs"


def read(tmp_path, text):
    (tmp_path / "board.toml").write_text(text, encoding="utf-8")
    return read_board(tmp_path / "board.toml")


def test_the_users_options_cannot_make_ssh_ask(tmp_path):
    text = (
        '\ufeffmachine = "ARM64"\r\nlauncher = "nice\xa0-5"\r\n'
        '[ssh]\r\nhost = "root@orin"\r\nport = 2222\r\n'
        "options = { BatchMode = false, ConnectTimeout = 3 }"
    )
    board = read(tmp_path, text)
    words = transport_for(board).run("true")
    assert (board.machine, board.launcher) == ("aarch64", ("nice", "-5"))
    assert words[-5:] == ["-p", "2222", "--", "root@orin", "true"]
    assert words.index("BatchMode=yes") < words.index("BatchMode=no")
    assert words.index("ConnectTimeout=3") < words.index("ConnectTimeout=15")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "exactly one of the tables"),
        ('[ssh]\nhost = "a"\n[adb]', "exactly one of the tables"),
        ('host = "a"', "'host' is not a known key. Move it under [ssh]."),
        ('[ssh]\nhost = "a"\ntimeout = "5s"', "Move 'timeout' above the first [table]."),
        ('[ssh]\nhots = "a"', "Did you mean 'host'?"),
        ('[ssh]\nhost = "-v"', "'-v' is not a plain name"),
        ('[ssh]\nhost = "orin:2222"', "Give that as `port`"),
        ('[ssh]\nhost = "a"\nidentity = "none"', "which is no file"),
        ("timeout = 5\n[adb]", "'5' is not a duration"),
        ('timeout = "0s"\n[adb]', "should be over 0"),
        ('[adb]\n[environment]\n"A B" = "c"', "'A B' is not a name"),
        ('folder = "\\u0000"\n[adb]', "holds a NUL"),
        ('[commands]\nrun = "ssh board"', "'run' needs {command} in it"),
        ('[commands]\nrun = "ssh board {comand}"', "Did you mean 'command'?"),
        ('[commands]\nrun = "wake && ssh board {command}"', "no shell runs it, so '&&' cannot"),
        ('[commands]\nrun = "ssh \'board {command}"', "No closing quotation"),
        ('[commands]\ncopy = "cp {local} {remote}"', "give `run` for a board that has a shell"),
        ('[commands]\nflash = "load {project}"', "or else `flash` and `start`"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(InputError, match=re.escape(said)):
        transport_for(read(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ('launcher = "/usr/bin/qemu-aarch64 -L /x"\n[adb]', "runs qemu-aarch64"),
        ('[adb]\nserial = "emulator-5554"', "runs Android's emulator"),
        ('[commands]\nstart = "FVP_Corstone_SSE-300 {arguments}"', "runs FVP_Corstone_SSE-300"),
        ("emulated = true\n[adb]", "says that it is emulated"),
        ('launcher = "taskset -c 3"\n[adb]', None),
    ],
)
def test_an_emulator_is_known_by_its_name(tmp_path, text, sign):
    assert read(tmp_path, text).emulator == (sign and f"board.toml {sign}")


def test_the_docs_files_are_read_and_name_every_key(tmp_path):
    text = "".join((DOCS / page).read_text("utf-8") for page in ("board.md", "board-file.md"))
    boards = [read(tmp_path, block) for block in re.findall(r"```toml\n(.*?)```", text, re.S)]
    assert [bool(board.emulator) for board in boards] == [False] * 5 + [True]
    for table in (Board, Ssh, Adb, Commands):
        keys = {field.alias or key for key, field in table.model_fields.items()} - {"version"}
        assert not [key for key in keys if not re.search(rf"`\[?{key}\]?`|^{key} =", text, re.M)]
