"""Jobs in forks of a warm server: each is alone, and nothing outlives its client."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from camshaft.errors import ToolError
from camshaft.tool import run_forked, time_limit

JOB = """
import ctypes, os, sys, time
from pathlib import Path

seen, loaded_by = [], os.getpid()

def main(code):
    exec(code)
"""
HANG = """
Path('new').write_text(f'{os.getpid()} {loaded_by}')
os.rename('new', 'pids')
time.sleep(600)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    (path := tmp_path_factory.mktemp("tool") / "job.py").write_text(JOB)
    return str(path)


@pytest.fixture
def run(job, tmp_path):
    return lambda code, **options: run_forked("It", job, [code], tmp_path, **options)


def client(job, folder, code, before=""):
    """A user's script, with no guard on `__main__`."""
    (folder / "script.py").write_text(
        "import os, pathlib, time\nfrom camshaft.tool import run_forked\n"
        f"run = lambda code: run_forked('It', {job!r}, [code], pathlib.Path())\n"
        f"{before}\nrun({code!r})"
    )
    command = [sys.executable, "script.py"]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL, process_group=0)


def eventually(condition):
    for _ in range(6000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def hanging(folder):
    """The ids of the job and of its server."""
    assert eventually((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_the_module_is_loaded_once_and_no_job_sees_what_another_did(run):
    code = "seen.append(1); print(len(seen), loaded_by, 'X' in os.environ); os.environ['X'] = ''"
    (output,) = {run(code).stdout for _ in range(3)}
    assert output.split()[::2] == ["1", "False"]


def test_a_job_has_the_folder_and_the_environment_of_its_call(run, tmp_path, monkeypatch):
    run("pass")
    monkeypatch.setenv("LATER", "é")
    assert run("print(os.getcwd(), os.environ['LATER'])").stdout == f"{tmp_path} é\n"


def test_all_of_the_output_comes_back(run):
    code = "print('a' * 999_999); print('b', file=sys.stderr); ctypes.CDLL(None).printf(b'c')"
    assert sorted(run(code).stdout.replace("\n", "")) == ["a"] * 999_999 + ["b", "c"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("os.abort()", "status -6"),
        ("sys.exit(3)", "status 3"),
        ("sys.exit('no use')", "status 1: no use"),
        ("1 / 0", "status 1: .*ZeroDivisionError"),
        ("os.kill(loaded_by, 9); time.sleep(600)", "was lost"),
    ],
)
def test_a_failure_costs_only_its_job(run, code, words):
    with pytest.raises(ToolError, match=words):
        run(code)
    assert run("print(1)").stdout == "1\n"


def test_a_module_that_cannot_be_imported_is_named(tmp_path):
    with pytest.raises(ToolError, match="No module named 'absent'"):
        run_forked("It", "absent", [], tmp_path)


@pytest.mark.parametrize(
    "code", ["time.sleep(600)", "while 1: print(flush=True); time.sleep(0.01)"]
)
def test_a_job_is_held_to_the_time_limit(run, code):
    with time_limit(0.3), pytest.raises(ToolError, match="did not finish"):
        run(code)


def test_a_job_that_hangs_holds_up_no_other_and_can_be_stopped(run, tmp_path):
    def hang():
        with time_limit(600, stop):
            run(HANG)

    stop = Event()
    with ThreadPoolExecutor(4) as threads:
        hung = threads.submit(hang)
        child, server = hanging(tmp_path)
        outputs = [x.stdout for x in threads.map(run, [f"print({n})" for n in range(12)])]
        stop.set()
    assert outputs == [f"{n}\n" for n in range(12)] and "was stopped" in str(hung.exception())
    assert ended(child) and not ended(server)


def test_a_default_timeout_on_sockets_changes_nothing(run):
    socket.setdefaulttimeout(0)
    try:
        assert len(run("print('a' * 999_999)").stdout) == 1_000_000
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)]
)
def test_nothing_outlives_the_client(job, tmp_path, send, number):
    interruptible = "import signal; signal.signal(2, signal.default_int_handler)"
    with client(job, tmp_path, HANG, interruptible) as script:
        pids = hanging(tmp_path)
        send(script.pid, number)
    assert eventually(lambda: all(map(ended, pids)))


def test_a_fork_of_the_client_has_its_own_server(job, tmp_path):
    before = "first = run('print(loaded_by)').stdout\n"
    before += "if not os.fork(): exit(run('print(loaded_by)').stdout == first)\n"
    before += "assert not os.wait()[1] and run('print(loaded_by)').stdout == first"
    assert client(job, tmp_path, "pass", before).wait() == 0


def test_whoever_waits_for_the_client_is_told_what_its_jobs_used(job, tmp_path):
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert client(job, tmp_path, "while time.process_time() < 0.5: pass").wait() == 0
    assert sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s >= 0.5
