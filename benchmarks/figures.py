"""The results file: a line for each row of figures, with the commit and the machine that gave it.

A figure is a number or a text. A list holds the bounds of one whose own value was not kept.
"""

import fcntl
import json
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

FILE = Path(os.environ.get("CAMSHAFT_RESULTS", Path(__file__).resolve().parent / "results.jsonl"))
DIGITS = 6


def read():
    return [json.loads(line) for line in FILE.read_text("utf-8").splitlines()]


def save(table, key, figures):
    """Replaces the table's row of that key. Scripts that run at once take turns."""
    row = {"table": table, "key": list(key), **{name: short(x) for name, x in figures.items()}}
    with FILE.open("a", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        rows = {(each["table"], *each["key"]): each for each in (*read(), row)}
        text = "".join(json.dumps(rows[each]) + "\n" for each in sorted(rows))
        file.truncate(0)
        file.write(text)


def short(figure):
    return float(f"{figure:.{DIGITS}g}") if isinstance(figure, float) else figure


def git(folder, *arguments):
    """Its output, or nothing if it fails."""
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def commit_of(source):
    """The commit of a folder of source files, marked if they differ from it."""
    if not git(source, "ls-files"):
        return "unknown"
    commit = git(source, "rev-parse", "--short=7", "HEAD")
    return f"{commit}-dirty" if git(source, "status", "--porcelain", ".") else commit


@cache
def machine():
    facts = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M))
    name = facts.get("model name", platform.machine())
    family = f" (family {facts['cpu family']})" if "cpu family" in facts else ""
    cores = len(os.sched_getaffinity(0))
    return f"{name}{family}, {cores} {'core' if cores == 1 else 'cores'}"
