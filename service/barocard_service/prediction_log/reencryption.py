"""Change the content of an age file, and keep all its recipients.

An age file does not name its recipients, so its reader cannot encrypt to them again. Its header
holds one file key, wrapped for each of them. The header is therefore kept, and only the payload is
replaced, with a new nonce and so a new payload key. pyrage does not expose the file key, so this
module follows the format's specification (age-encryption.org/v1), and pyrage checks the result.
"""

import re
import secrets
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from barocard_service.prediction_log.encryption import (
    Identity,
    UnreadableSegmentError,
    compress_lines,
    decrypt_lines,
)

_CHUNK_BYTES = 64 * 1024
_NONCE_BYTES = 16
_KEY_BYTES = 32
_HEADER_END_PATTERN = re.compile(rb"\n--- \S{43}\n")
_STANZA_PATTERN = re.compile(rb"^-> X25519 (\S{43})\n(\S{43})$", re.MULTILINE)
_BECH32_DIGITS = str.maketrans(
    "qpzry9x8gf2tvdw0s3jn54khce6mua7l", "0123456789abcdefghijklmnopqrstuv"
)
_BECH32_CHECKSUM_LENGTH = 6


def replace_lines(content: bytes, lines: list[bytes], identities: Sequence[Identity]) -> bytes:
    """Return a segment of `lines`, for the recipients of `content`, which `identities` can read."""
    header_end = _HEADER_END_PATTERN.search(content)
    assert header_end
    header = content[: header_end.end()]
    file_key = _unwrap_file_key(header, identities)
    new_content = header + _encrypt_payload(compress_lines(lines), file_key)
    if decrypt_lines(new_content, identities) != lines:
        raise UnreadableSegmentError("cannot be encrypted again")
    return new_content


def _unwrap_file_key(header: bytes, identities: Sequence[Identity]) -> bytes:
    for stanza, identity in product(_STANZA_PATTERN.findall(header), identities):
        ephemeral_key, wrapped_key = (b64decode(text + b"=") for text in stanza)
        private_key = _decode_identity(identity)
        shared_secret = private_key.exchange(X25519PublicKey.from_public_bytes(ephemeral_key))
        salt = ephemeral_key + private_key.public_key().public_bytes_raw()
        cipher = _derive_cipher(shared_secret, salt, b"age-encryption.org/v1/X25519")
        with suppress(InvalidTag):  # the stanza is another recipient's
            return cipher.decrypt(bytes(12), wrapped_key, None)
    raise UnreadableSegmentError("was encrypted to a key that the identity lacks")


def _encrypt_payload(plaintext: bytes, file_key: bytes) -> bytes:
    """Each chunk's nonce is its 11-byte index, and a byte that marks the last chunk."""
    payload_nonce = secrets.token_bytes(_NONCE_BYTES)
    cipher = _derive_cipher(file_key, payload_nonce, b"payload")
    chunks = [payload_nonce]
    for index, start in enumerate(range(0, len(plaintext), _CHUNK_BYTES)):
        end = start + _CHUNK_BYTES
        chunk_nonce = index.to_bytes(11) + bytes([end >= len(plaintext)])
        chunks.append(cipher.encrypt(chunk_nonce, plaintext[start:end], None))
    return b"".join(chunks)


def _derive_cipher(secret: bytes, salt: bytes, label: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(SHA256(), _KEY_BYTES, salt, label).derive(secret))


def _decode_identity(identity: Identity) -> X25519PrivateKey:
    """Decode Bech32, whose checksum pyrage has verified. Its 52 digits end in 4 bits of padding."""
    digits = str(identity).lower().rpartition("1")[2][:-_BECH32_CHECKSUM_LENGTH]
    number = int(digits.translate(_BECH32_DIGITS), 32) >> 4
    return X25519PrivateKey.from_private_bytes(number.to_bytes(_KEY_BYTES))
