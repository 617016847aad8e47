"""Progress, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from threading import Event, Thread

import rich.progress
from rich.console import Console

from camshaft.cli.terminal import text
from camshaft.flow.progress import Item, Progress

LOG_INTERVAL_S = 10.0


class Bars(Progress):
    """A bar for each stage that is under way."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display

    def track(self, items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
        with self._task(label, total) as task:
            for item in items:
                yield item
                self._display.advance(task)

    @contextmanager
    def doing(self, label: str) -> Iterator[None]:
        with self._task(label, None):
            yield

    @contextmanager
    def _task(self, label: str, total: int | None) -> Iterator[rich.progress.TaskID]:
        task = self._display.add_task(text(label).plain, total=total)
        try:
            yield task
        finally:
            self._display.remove_task(task)


@contextmanager
def bars() -> Iterator[Progress]:
    """While it lasts, what a user's hook prints goes to standard error too."""
    console = Console(stderr=True)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    display = rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )
    done = Event()
    logger = Thread(target=_log, args=(display, done), daemon=True)
    with redirect_stdout(sys.stderr), display:
        logger.start()
        try:
            yield Bars(display)
        finally:
            done.set()
            logger.join()


def _log(display: rich.progress.Progress, done: Event) -> None:
    """A log cannot show bars, so it gets what they would show now and then."""
    while display.disable and not done.wait(LOG_INTERVAL_S):
        stages = [
            x.description + (f", {x.completed:.0f} of {x.total:.0f} done" if x.total else "")
            for x in display.tasks
        ]
        if stages:
            display.console.print(text(f"{': '.join(stages)}..."), soft_wrap=True)
