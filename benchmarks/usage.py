"""What a command costs, with every process that it starts."""

import ctypes
import os
import subprocess
import time
from contextlib import suppress

import psutil

SAMPLING_S = 0.1
SAMPLES_PER_LISTING = 10  # finding the processes reads all of /proc
GRACE_S = 3
PR_SET_CHILD_SUBREAPER = 36  # <linux/prctl.h>


def run(command, environment, errors):
    """The exit status; and the time, the CPU time and the peak resident memory.

    A child's CPU time counts only once its parent has waited for it. So this process adopts the
    workers that outlive their parents, and ends those that outlive the command.
    """
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt a command's orphans")
    earlier = set(psutil.Process().children(recursive=True))

    def family():
        return set(psutil.Process().children(recursive=True)) - earlier

    start_s, start_cpu_s, peak_bytes = time.perf_counter(), _children_cpu_s(), 0
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
    while child.poll() is None:
        members = family()
        for _ in range(SAMPLES_PER_LISTING):
            peak_bytes = max(peak_bytes, sum(map(_resident_bytes, members)))
            with suppress(subprocess.TimeoutExpired):
                child.wait(SAMPLING_S)
    wall_s = time.perf_counter() - start_s
    while left := family():
        for process in psutil.wait_procs(left, GRACE_S)[1]:
            with suppress(psutil.Error):
                process.kill()
    cpu_s = _children_cpu_s() - start_cpu_s
    return child.returncode, {"wall_s": wall_s, "cpu_s": cpu_s, "peak_bytes": peak_bytes}


def _children_cpu_s():
    times = os.times()
    return times.children_user + times.children_system


def _resident_bytes(process):
    with suppress(psutil.Error):  # it ended meanwhile
        return process.memory_info().rss
    return 0
