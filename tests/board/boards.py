"""Boards' files for the tests. The board is always this machine."""

import json
from pathlib import Path

SHELL = {"run": ["sh", "-c", "{command}"]}
# Like an old adbd: a shell's streams are joined, its lines end in CRLF, and its status is lost.
FAKE_ADB = r"""#!/bin/sh
[ "$1 $2" = "-s board-1" ] || { echo "adb: device '$2' not found" >&2; exit 1; }
case $3 in
    shell) sh -c "$4" 2>&1 | sed 's/$/\r/' ;;
    push | pull) cp "$4" "$5" ;;
    *) exit 1 ;;
esac
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)


def write_board(folder, /, **keys):
    """Its folder is `remote`, beside it."""
    usual = {"emulated": False, "connect_timeout": "2min"}  # the tests may run in a busy QEMU guest
    keys = {"folder": Path(folder).absolute() / "remote", **usual, **keys}
    path = Path(folder) / "board.toml"
    lines = (f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def local_board(folder, /, **keys):
    return write_board(folder, **{"commands": SHELL, **keys})


def script(path, text):
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n", encoding="utf-8")
    path.chmod(0o755)
    return path


def adb_board(folder, /, serial="board-1", **keys):
    adb = script(folder / "adb", FAKE_ADB)
    return write_board(folder, adb={"program": [adb], "serial": serial}, **keys)


# A launcher that overwrites the first bytes of the program's first output.
SPOILING = """
"$@" || exit
for word; do
    [ "$last" = -o ] && printf abcd | dd of="$word/output-0.raw" conv=notrunc 2>/dev/null
    last=$word
done
"""
