"""`camshaft keygen` and `camshaft sign`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from camshaft.cli.options import BundlePath, Json
from camshaft.cli.terminal import emit, say
from camshaft.errors import InputError

PASSPHRASE = "CAMSHAFT_PASSPHRASE"


def keygen(
    key: Annotated[Path, Argument(metavar="KEY.pem", help="The private key to write.")],
    encrypt: Annotated[
        bool, Option("--encrypt", help=f"With a passphrase: typed, or from {PASSPHRASE}.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a pair of Ed25519 keys for signing bundles."""
    from camshaft.bundle import keys

    public = keys.write_pair(key, _passphrase(key, confirm=True) if encrypt else None)
    fingerprint = keys.fingerprint(keys.read_public(public))
    if as_json:
        emit({"private": str(key), "public": str(public), "fingerprint": fingerprint})
    else:
        say(f"Wrote {key}, which signs: keep it secret.")
        say(f"Wrote {public}, which checks. Its fingerprint is {fingerprint}.")


def sign(
    bundle: BundlePath,
    key: Annotated[Path, Option(metavar="KEY.pem", help="The private Ed25519 key.")],
    as_json: Json = False,
) -> None:
    """Sign a bundle, so that those with your public key can trust its files."""
    from camshaft.bundle import signing, store

    signed = signing.sign(bundle, key, lambda: _passphrase(key, confirm=False))
    if as_json:
        emit({"files": signed.files, "signer": signed.signer})
        return
    say(f"Signed {len(signed.files)} files with the key {signed.signer}.", "green")
    own = store.own_files(store.read_manifest(bundle))
    if others := [name for name in signed.files if name not in own]:
        say(f"The build did not write these of them: {', '.join(others)}.", "yellow")


def _passphrase(key: Path, confirm: bool) -> str:
    """Never from an argument, which every user of the machine could read."""
    if given := os.environ.get(PASSPHRASE):
        return given
    if not sys.stdin.isatty():
        raise InputError(f"{key} needs a passphrase. Set {PASSPHRASE}, or use a terminal.")
    return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))
