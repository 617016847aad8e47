"""Two `cpu` libraries, timed here in turns: the builds' own timings are of different moments."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import thread_time

import numpy as np

from camshaft.backends.cpu.backend import LIBRARY_FILE
from camshaft.backends.library import Library, loaded
from camshaft.bundle.compare.rules import Side, growth, outcome
from camshaft.bundle.store import require_intact
from camshaft.bundle.verify import CHECK_FILE
from camshaft.config import read_text
from camshaft.results.comparison import Check

# Where a library and its arena land moves its time by some percent, so each heat loads both anew.
HEATS = 9
OUTLYING = 1  # heats at each end: the others hold the median of 9 with 96% confidence
HEAT_S, MOST_TURNS = 0.3, 500


def race(old: Side, new: Side, limit: float) -> Check | None:
    """None unless both run on this host."""
    if not all((library := _library(side)) and library.runs_here for side in (old, new)):
        return None
    heats = [_heat([old, new]) if n % 2 else _heat([new, old])[::-1] for n in range(HEATS)]
    old_ms, new_ms = np.transpose(heats)
    changes = np.sort(new_ms / old_ms - 1).tolist()
    change, low, high = changes[HEATS // 2], changes[OUTLYING], changes[-1 - OUTLYING]
    basis = f"Both are measured here and now, in turns: CPU time on one thread, in {HEATS} heats."
    typical_ms = float(np.median(old_ms))
    check = growth("latency", "ms", typical_ms, typical_ms * (1 + change), limit, basis)
    result = outcome(change, limit, sure=low >= limit)
    return check.model_copy(update={"interval": (low, high), "outcome": result})


def _library(side: Side) -> Library | None:
    if LIBRARY_FILE not in side.manifest.hashes:
        return None
    require_intact(side.folder, side.manifest, list(side.manifest.hashes))
    return Library.model_validate_json(read_text(side.folder / LIBRARY_FILE))


@contextmanager
def _runner(side: Side) -> Iterator[Callable[[], object]]:
    library = Library.model_validate_json(read_text(side.folder / LIBRARY_FILE))
    io = side.manifest.io
    with np.load(side.folder / CHECK_FILE) as stored:
        feeds = {port.name: stored[f"input_{place}"] for place, port in enumerate(io.inputs)}
    with loaded(library, side.folder, io) as run:
        run(feeds)
        yield lambda: run(feeds)


def _heat(sides: list[Side]) -> list[float]:
    """Each one's median time, in ms."""
    with ExitStack() as stack:
        runners = [stack.enter_context(_runner(side)) for side in sides]
        turns: list[list[float]] = []
        end = thread_time() + HEAT_S
        while not turns or (len(turns) < MOST_TURNS and thread_time() < end):
            turns.append([_time_ms(run) for run in runners])
    return [float(ms) for ms in np.median(turns, axis=0)]


def _time_ms(run: Callable[[], object]) -> float:
    start = thread_time()
    run()
    return 1e3 * (thread_time() - start)
