"""`camshaft verify`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from camshaft.cli.board import round_trip_to, show_trip
from camshaft.cli.options import BoardFile, BundlePath, CustomOps, Json, Key
from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError


def verify(
    bundle: BundlePath,
    outputs: Annotated[
        Path | None,
        Option(metavar="PATH", help="Judge what a board gave for the test vectors instead."),
    ] = None,
    custom_ops: CustomOps = None,
    key: Key = None,
    board: BoardFile = None,
    as_json: Json = False,
) -> None:
    """Check a bundle's signature and hashes, then run its artifact against the stored outputs."""
    from camshaft.bundle import verify
    from camshaft.report.measurements import tensor_table

    if board and outputs:
        raise InputError("--board fetches the outputs itself. Leave --outputs out.")
    run = round_trip_to(board, bundle) if board else outputs
    result = verify.verify_signed(bundle, run, key, custom_ops or ())
    problems = "; ".join(result.problems)
    if as_json:
        emit(result.model_dump(mode="json"))
    elif result.outputs:
        show(tensor_table(result.outputs))
        if result.board:
            show_trip(result.board, bundle)
        if result.ok:
            whose = "emulator" if result.board and result.board.emulator else "board"
            how = "equal to" if result.outputs.equal else "close to"
            say(f"\nOK: the {whose}'s outputs are {how} the expected ones.", "green")
        else:
            say(f"\nFAILED: {problems}.", "bold red")
    elif result.ok:
        say(f"OK: {result.files} files match their hashes, and the outputs are as stored.", "green")
        say(" ".join(filter(None, [f"Ran {result.executor}.", result.note])))
    elif key and not result.signer:
        say(f"FAILED: {problems}. Check the key, or get the bundle from its signer.", "bold red")
    else:
        say(f"FAILED: {problems}. Copy or build the bundle again.", "bold red")
    if result.signer and not as_json:
        say(f"The signature holds, by the key {result.signer}.")
        if result.unsigned:
            say(f"These came later, and are not trusted: {', '.join(result.unsigned)}.", "yellow")
    raise typer.Exit(0 if result.ok else 1)
