"""The command line: parse, call, print."""

import signal
import sys
from io import TextIOWrapper

from camshaft.errors import InputError


def main() -> None:
    """Exits with 0 when done, 1 if a budget or a check was missed, and 2 on bad input."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that we clean up
    if isinstance(sys.stdout, TextIOWrapper):  # a user's names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from camshaft.cli.commands import app
        from camshaft.cli.terminal import complain
    except KeyboardInterrupt:  # from here on, Typer does the same
        sys.exit(128 + signal.SIGINT)
    try:
        app(prog_name="camshaft")
    except InputError as error:
        complain(str(error))
        sys.exit(2)
    except MemoryError:
        complain("Out of memory. Check the model's shapes, or use a machine with more.")
        sys.exit(2)
    except OSError as error:
        complain(f"{error.filename or 'A file'}: {error.strerror or error}.")
        sys.exit(2)
