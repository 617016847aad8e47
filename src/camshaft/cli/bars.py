"""Progress, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout

import rich.progress
from rich.console import Console

from camshaft.cli.terminal import text
from camshaft.flow.progress import Item, Progress


class Bars(Progress):
    """Bars on a terminal, and a line for each new stage in a log."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._last = ""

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
        if self._display.disable and label != self._last:
            self._display.console.print(text(f"{label}..."), soft_wrap=True)
        self._last = label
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
    with redirect_stdout(sys.stderr), display:
        yield Bars(display)
