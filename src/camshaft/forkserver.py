"""A process that imports a compiler once, and forks a fresh copy of itself for each job.

`camshaft.tool` runs it as a script, with a socket for its standard input. The one in
`multiprocessing` will not do: its children import the user's `__main__`, a daemon such as a Dask
worker may not start it, and nobody waits for it, so `getrusage` misses what its children use.

A job arrives as two sockets. Its child reads the request from the first and writes its output
there. The second is its leash: when the client lets go, or dies, the server kills the child,
reaps it, and answers with its status. When the standard input ends, so does everything here.
"""

import ctypes
import gc
import importlib.util
import json
import os
import selectors
import signal
import socket
import sys
import traceback
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import NoReturn

PR_SET_PDEATHSIG = 1


def serve(module: str) -> None:
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends only the jobs
    with suppress(Exception):  # each job then meets the same error, and reports it
        _load(module)
    gc.freeze()  # or a child's collector would touch, and so copy, every page
    control, children = socket.socket(fileno=os.dup(0)), dict[int, int]()
    with selectors.PollSelector() as ready:
        ready.register(control, selectors.EVENT_READ)
        while True:
            (event, _), *_ = ready.select()
            if event.fd in children:
                ready.unregister(event.fd)
                _end(event.fd, children.pop(event.fd))
                continue
            if not (sockets := socket.recv_fds(control, 1, 2)[1]):
                break
            streams, leash = sockets
            if not (child := os.fork()):
                signal.signal(signal.SIGINT, on_interrupt)
                for descriptor in (control.detach(), leash, *children):
                    os.close(descriptor)
                _work(module, streams)
            os.close(streams)
            children[leash] = child
            ready.register(leash, selectors.EVENT_READ)
    for leash, child in children.items():
        _end(leash, child)


@cache
def _load(module: str) -> ModuleType:
    """Imports a module by name, or by path to spare its packages, and calls any `warm_up`."""
    if module.endswith(".py"):
        spec = importlib.util.spec_from_file_location("job", module)
        assert spec and spec.loader
        spec.loader.exec_module(loaded := importlib.util.module_from_spec(spec))
    else:
        loaded = importlib.import_module(module)
    if hasattr(loaded, "warm_up"):
        loaded.warm_up()
    return loaded


def _end(leash: int, child: int) -> None:
    os.kill(child, signal.SIGKILL)  # one that has closed its streams already has its status
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        os.write(leash, str(status).encode())
    os.close(leash)


def _work(module: str, streams: int) -> NoReturn:
    """Runs the module's `main` as a new interpreter would, but tears nothing down after it."""
    libc, status = ctypes.CDLL(None), 1
    try:
        if sys.platform == "linux":
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for descriptor, source in enumerate((os.open(os.devnull, os.O_RDONLY), streams, streams)):
            os.dup2(source, descriptor)
        with open(streams, "rb", closefd=False) as request:
            arguments, folder, environment = json.load(request)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.exit(_load(module).main(*arguments))
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        else:
            status = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        libc.fflush(None)
        os._exit(status)


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)  # the compilers' libraries are slow to unload
