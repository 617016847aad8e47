"""Ed25519 keys, in the PEM files that OpenSSL writes."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from camshaft import files, limits
from camshaft.config import read_text
from camshaft.errors import InputError

_PEM = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----.*?-----END \1-----", re.DOTALL)
_MAKE_ONE = "Make a pair with `camshaft keygen`, or with `openssl genpkey -algorithm ed25519`."
PRIVATE, ENCRYPTED, PUBLIC = "PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "PUBLIC KEY"


def write_pair(private: Path, passphrase: str | None) -> Path:
    """Writes a new key that only its owner may read, and gives the path of its public half."""
    public = private.parent / f"{private.name.removesuffix('.pem')}.pub.pem"
    for path in (private, public):
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and a key is never replaced. Choose another name.")
    key = Ed25519PrivateKey.generate()
    encryption: serialization.KeySerializationEncryption = serialization.NoEncryption()
    if passphrase is not None:
        encryption = serialization.BestAvailableEncryption(os.fsencode(passphrase))
    halves = (
        (private, 0o600, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)),
        (public, 0o644, _encoded(key.public_key(), Encoding.PEM)),
    )
    with ExitStack() as undo:
        for path, mode, content in halves:
            with files.naming(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode, exist_ok=False)
                undo.callback(path.unlink)
                path.write_bytes(content)
        undo.pop_all()
    return public


def read_private(path: Path, passphrase: Callable[[], str]) -> Ed25519PrivateKey:
    """`passphrase` is called only for an encrypted key."""
    label, pem = _block(path, (PRIVATE, ENCRYPTED, PUBLIC))
    if label == PUBLIC:
        raise InputError(f"{path} is a public key. Sign with the private one.")
    password = os.fsencode(passphrase()) if label == ENCRYPTED else None
    try:
        key = serialization.load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if label == ENCRYPTED:
            raise InputError(f"The passphrase does not open {path}.") from error
        raise _damaged(path) from error
    if not isinstance(key, Ed25519PrivateKey):
        raise _other_kind(path, key)
    return key


def read_public(path: Path) -> Ed25519PublicKey:
    """A private key that needs no passphrase stands for its public half."""
    label, pem = _block(path, (PUBLIC, PRIVATE, ENCRYPTED))
    if label == ENCRYPTED:
        raise InputError(f"{path} is a private key. Give its public half to check a signature.")
    if label == PRIVATE:
        return read_private(path, str).public_key()
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm) as error:
        raise _damaged(path) from error
    if not isinstance(key, Ed25519PublicKey):
        raise _other_kind(path, key)
    return key


def has_signed(key: Ed25519PublicKey, message: bytes, signature: bytes) -> bool:
    try:
        key.verify(signature, message)
    except InvalidSignature:
        return False
    return True


def fingerprint(key: Ed25519PublicKey) -> str:
    """The SHA-256 of the public key in DER."""
    return hashlib.sha256(_encoded(key, Encoding.DER)).hexdigest()


def _encoded(key: Ed25519PublicKey, encoding: Encoding) -> bytes:
    return key.public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def _block(path: Path, labels: tuple[str, ...]) -> tuple[str, bytes]:
    """The file's PEM block with the first of these labels that it has."""
    try:
        text = read_text(path, limits.SETTINGS_BYTES)
    except InputError as error:
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
        raise InputError(f"{path} is not UTF-8 text. Give the key in PEM, not DER.") from error
    blocks = [(found[1], found[0]) for found in _PEM.finditer(text)]
    for label in labels:
        if len(matching := {pem for name, pem in blocks if name == label}) > 1:
            raise InputError(f"{path} holds {len(matching)} keys. Give a file with one.")
        if matching:
            return label, matching.pop().encode()
    held = f"holds the PEM block '{blocks[0][0]}'" if blocks else "holds no whole PEM block"
    raise InputError(f"{path} {held}, and a key's is '{labels[0]}'. {_MAKE_ONE}")


def _damaged(path: Path) -> InputError:
    return InputError(f"The key in {path} is damaged. Copy it again.")


def _other_kind(path: Path, key: object) -> InputError:
    kind = re.sub("(Private|Public)Key$", "", type(key).__name__)
    return InputError(f"{path} is a key for {kind}, and bundles are signed by Ed25519. {_MAKE_ONE}")
