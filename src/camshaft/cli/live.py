"""`camshaft schedule --run`, shown while it lasts."""

from rich.console import Console, Group
from rich.live import Live

from camshaft.cli.terminal import drawn, text
from camshaft.ecu.executive.run import run
from camshaft.ecu.schedule import Planned
from camshaft.report import host
from camshaft.results.host import HostRun


def watched(planned: Planned, duration_s: float) -> HostRun:
    """Tables on a terminal, and a line each second in a log."""
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def watch(so_far: HostRun) -> None:
            if console.is_terminal:
                parts = [Group(text(x.title, "bold"), drawn(x)) for x in host.live(so_far)]
                live.update(Group(*parts), refresh=True)
            else:
                console.print(text(host.progress(so_far)), soft_wrap=True)

        return run(planned, duration_s, watch)
