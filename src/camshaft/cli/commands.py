"""The commands. Each imports its own work, so that the others start quickly."""

from typing import Annotated

import typer
from typer import Option

from camshaft.cli.bench import bench
from camshaft.cli.compare import compare
from camshaft.cli.demo import demo
from camshaft.cli.deploy import deploy
from camshaft.cli.init import init
from camshaft.cli.measure import measure
from camshaft.cli.monitor import monitor
from camshaft.cli.optimize import optimize
from camshaft.cli.profile import profile
from camshaft.cli.recalibrate import recalibrate
from camshaft.cli.run import run
from camshaft.cli.schedule import schedule
from camshaft.cli.sign import keygen, sign
from camshaft.cli.targets import targets
from camshaft.cli.terminal import say
from camshaft.cli.thermal import thermal
from camshaft.cli.verify import verify

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(version("camshaft"))
        raise typer.Exit


@app.callback()
def camshaft(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A compiler for neural networks on automotive NPUs. Start with `camshaft demo`."""


app.command()(demo)
app.command()(targets)
app.command()(init)
app.command()(profile)
app.command()(optimize)
app.command()(run)
app.command()(bench)
app.command()(verify)
app.command()(keygen)
app.command()(sign)
app.command()(deploy)
app.command()(measure)
app.command()(recalibrate)
app.command()(monitor)
app.command()(compare)
app.add_typer(thermal, name="thermal")
app.command()(schedule)
