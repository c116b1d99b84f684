"""A segment is Zstandard data in the age format, so `age --decrypt | unzstd` reads it too."""

import os
from collections.abc import Iterable, Sequence
from compression import zstd
from pathlib import Path

import pyrage
from pyrage import x25519

from barocard_scoring.errors import BarocardError

type Identity = x25519.Identity
type Recipient = x25519.Recipient


class UnreadableSegmentError(Exception):
    """A segment cannot be decrypted or decoded. The argument is a predicate: "is damaged"."""


def write_identity(path: Path) -> str:
    """Write a new private key to `path`, readable by its owner only, and return the public key."""
    identity = x25519.Identity.generate()
    public_key = str(identity.to_public())
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise BarocardError(
            f"{path} already exists, and may be the only key to a log: choose another file"
        ) from None
    with os.fdopen(descriptor, "w") as file:
        file.write(f"# public key: {public_key}\n{identity}\n")
        file.flush()
        os.fsync(descriptor)
    return public_key


def read_identities(path: Path) -> list[Identity]:
    """Read the private keys in an age identity file."""
    lines = map(str.strip, path.read_text("utf-8-sig", "replace").splitlines())
    keys = [line for line in lines if line and not line.startswith("#")]
    try:
        return [x25519.Identity.from_str(key) for key in keys or [""]]
    except pyrage.IdentityError:
        raise BarocardError(
            f"{path} must hold private keys from `barocard log keygen`, one on each line"
        ) from None


def parse_recipients(text: str) -> list[Recipient]:
    """Parse comma-separated public keys. The error omits `text`, which may be a private key."""
    try:
        return [x25519.Recipient.from_str(key.strip()) for key in text.split(",")]
    except pyrage.RecipientError:
        raise BarocardError(
            "BAROCARD_LOG_RECIPIENT must be the public key (age1…) that `barocard log keygen` "
            "prints, or several separated by commas"
        ) from None


def compress_lines(lines: Iterable[bytes]) -> bytes:
    """Compress `lines`, which include their line ends."""
    return zstd.compress(b"".join(lines), level=1)


def encrypt_lines(lines: Iterable[bytes], recipients: Sequence[Recipient]) -> bytes:
    """Compress and encrypt `lines`, which include their line ends."""
    encrypted: bytes = pyrage.encrypt(compress_lines(lines), list(recipients))
    return encrypted


def decrypt_lines(content: bytes, identities: Sequence[Identity]) -> list[bytes]:
    """Return the lines of a segment with their line ends, or raise `UnreadableSegmentError`."""
    try:
        return zstd.decompress(pyrage.decrypt(content, list(identities))).splitlines(keepends=True)
    except (pyrage.DecryptError, zstd.ZstdError, OSError) as error:
        if "No matching keys" in str(error):
            raise UnreadableSegmentError("was encrypted to a key that the identity lacks") from None
        raise UnreadableSegmentError("is damaged") from None
