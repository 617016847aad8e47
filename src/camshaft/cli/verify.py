"""`camshaft verify`."""

import typer

from camshaft.cli.options import BundlePath, Json
from camshaft.cli.terminal import emit, say


def verify(bundle: BundlePath, as_json: Json = False) -> None:
    """Check a bundle's hashes, then run its artifact against the stored outputs."""
    from camshaft.bundle import verify

    result = verify.verify(bundle)
    if as_json:
        emit(result.model_dump(mode="json"))
    elif result.ok:
        say(f"OK: {result.files} files match their hashes, and the outputs are as stored.", "green")
        say(" ".join(filter(None, [f"Ran {result.executor}.", result.note])))
    else:
        say(f"FAILED: {'; '.join(result.problems)}. Copy or build the bundle again.", "bold red")
    raise typer.Exit(0 if result.ok else 1)
