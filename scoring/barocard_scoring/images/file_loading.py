"""List the files of one image, and load them one at a time. Nothing here writes to a disk."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from barocard_scoring.errors import ImageError

MAX_FILES = 5000
MAX_FRAMES = 4 * MAX_FILES
MAX_ENTRIES = 4 * MAX_FILES  # with the directories and metadata files that are ignored
MAX_UNCOMPRESSED_BYTES = 512 * 2**20
MAX_MEMBER_BYTES = 256 * 2**20  # of one file in a zip, which is held in memory while it is decoded
MAX_PIXELS = 64_000_000  # in a still image, or in all the frames of one slice

type Format = Literal["dicom", "nifti", "still", "zip", "empty"]

OUT_OF_MEMORY_REASON = "needs too much memory to decode"
GZIP_SIGNATURE = b"\x1f\x8b"
_PREFIX_BYTES = 2048
_SIGNATURES: list[tuple[int, tuple[bytes, ...], Format]] = [
    (128, (b"DICM",), "dicom"),
    (0, (b"\x89PNG", b"\xff\xd8\xff"), "still"),
    (0, (b"PK\x03\x04",), "zip"),
    (344, (b"n+1\0",), "nifti"),
    (4, (b"n+2\0",), "nifti"),
    (0, (b"\x02\0", b"\x08\0"), "dicom"),  # without its preamble
]
_ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"
_OFFICE_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}
# What operating systems and viewers write beside images. "icon\r" is a directory icon of macOS.
_METADATA_FILE_NAMES = {".ds_store", "icon\r", "thumbs.db", "desktop.ini", "lockfile"}
_APPLE_DOUBLE_PREFIX = "._"  # macOS stores another file's attributes under such a name


class ImageFile(NamedTuple):
    """An uploaded file."""

    name: str
    """Never shown, since it may identify the patient."""
    content: bytes


class LazyFile(NamedTuple):
    """An uploaded file, a file on disk or a member of a zip, whose content is read on demand."""

    name: str
    size: int
    read_prefix: Callable[[int], bytes]
    position: int
    """The index, in the upload, of the file or of the zip that holds it."""
    member_position: int | None = None

    @property
    def label(self) -> str:
        """How an error refers to the file."""
        if self.member_position is None:
            return f"file {self.position}"
        return f"member {self.member_position} of file {self.position}"

    def read(self) -> bytes:
        """Read the whole file."""
        return self.read_prefix(self.size)

    @contextmanager
    def attribute_errors(self) -> Iterator[None]:
        """Raise any exception in the block as an `ImageError` that gives this file's position."""
        try:
            yield
        except ImageError as error:
            reason = error.args[0]
        except MemoryError:
            reason = OUT_OF_MEMORY_REASON
        except Exception:  # a decoder may raise anything, and its message may quote the file
            reason = "has a file that is corrupt, truncated or encrypted"
        else:
            return
        raise ImageError(f"{reason} ({self.label}, counting from 0)") from None


def list_image_files(path: Path) -> list[Path]:
    """List `path` if it is a file, or else every file below it, sorted by path."""
    with _translate_os_errors():
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise ImageError(
                "names no file or directory (a path is relative to the table's directory, or in "
                "Python to the current one)"
            )
        paths = []
        for child in path.rglob("*"):
            if child.is_file():
                paths.append(child)
                _check_entry_count(len(paths))
        return sorted(paths)


def select_image_files(files: Sequence[ImageFile | Path]) -> tuple[Format, list[LazyFile]]:
    """Return the format of the image in `files`, and its files, with zips expanded.

    Other files are ignored, as is a PNG or JPEG next to DICOM or NIfTI, which is a thumbnail.
    """
    files_by_format: dict[Format | None, list[LazyFile]] = {}
    for file in _expand_archives(files):
        with file.attribute_errors():
            files_by_format.setdefault(_detect_format(file), []).append(file)

    formats: list[Format] = [name for name in ("dicom", "nifti") if name in files_by_format]
    if not formats and "still" in files_by_format:
        formats = ["still"]
    if not formats and "zip" in files_by_format:
        raise ImageError("is a zip inside a zip: extract one of them")
    if not formats:
        raise ImageError("is not DICOM, NIfTI, PNG or JPEG, nor a zip or directory of them")

    image_format, image_files = formats[0], files_by_format[formats[0]]
    if len(formats) > 1 or (image_format != "dicom" and len(image_files) > 1):
        raise ImageError("holds more than one image: send one DICOM study, NIfTI, PNG or JPEG")
    if image_format == "dicom" and "empty" in files_by_format:
        with files_by_format["empty"][0].attribute_errors():
            raise ImageError("has a file that is empty or truncated")
    return image_format, image_files


def check_pixel_count(pixel_count: int) -> None:
    """Raise `ImageError` unless `pixel_count` is in [1, MAX_PIXELS]."""
    if not 0 < pixel_count <= MAX_PIXELS:
        raise ImageError(f"must have from 1 to {MAX_PIXELS:,} pixels in a still image or a slice")


def check_uncompressed_size(byte_count: int) -> None:
    """Raise `ImageError` if `byte_count` exceeds MAX_UNCOMPRESSED_BYTES."""
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        limit_mib = MAX_UNCOMPRESSED_BYTES >> 20
        raise ImageError(f"is larger than the limit of {limit_mib} MiB, uncompressed")


def check_file_count(file_count: int) -> None:
    """Raise `ImageError` if `file_count` exceeds MAX_FILES."""
    if file_count > MAX_FILES:
        raise ImageError(f"has more than the limit of {MAX_FILES:,} files")


def check_frame_count(frame_count: int) -> None:
    """Raise `ImageError` unless `frame_count` is in [0, MAX_FRAMES]."""
    if not 0 <= frame_count <= MAX_FRAMES:
        raise ImageError(f"has more than the limit of {MAX_FRAMES:,} frames")


def _check_entry_count(entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise ImageError(f"has more than the limit of {MAX_ENTRIES:,} entries")


def _is_metadata_file(file: LazyFile) -> bool:
    name = PurePosixPath(file.name.lower()).name
    return name.startswith(_APPLE_DOUBLE_PREFIX) or name in _METADATA_FILE_NAMES


def _detect_format(file: LazyFile) -> Format | None:
    """Detect the format from the content. The name only reveals a file that lost its content."""
    name = PurePosixPath(file.name.lower())
    prefix = file.read_prefix(_PREFIX_BYTES)
    if prefix.startswith(GZIP_SIGNATURE):
        is_nifti = _match_signature(_decompress_prefix(prefix)) == "nifti"
        return "nifti" if is_nifti or name.name.endswith(".nii.gz") else None
    if image_format := _match_signature(prefix):
        return image_format
    if name.suffix in (".dcm", ".ima"):
        return "dicom"

    has_extension = name.suffix[1:].isalpha()  # a name that is a UID has a numeric suffix
    is_hidden = name.name.startswith(".")
    if prefix.strip(b"\0") or has_extension or is_hidden:
        return None
    return "empty"


def _match_signature(prefix: bytes) -> Format | None:
    for offset, signatures, image_format in _SIGNATURES:
        if prefix.startswith(signatures, offset):
            return image_format
    return None


def _decompress_prefix(prefix: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS).decompress(prefix, _PREFIX_BYTES)
    return b""


def _expand_archives(files: Sequence[ImageFile | Path]) -> list[LazyFile]:
    """Replace each zip with its members, and drop metadata files. No member is read here."""
    _check_entry_count(len(files))
    uploads = [_to_lazy_file(file, position) for position, file in enumerate(files)]
    check_uncompressed_size(sum(upload.size for upload in uploads))

    expanded: list[LazyFile] = []
    for upload in filterfalse(_is_metadata_file, uploads):
        with upload.attribute_errors():
            expanded += _list_members(upload) if _detect_format(upload) == "zip" else [upload]
        check_file_count(len(expanded))
    check_uncompressed_size(sum(file.size for file in expanded))
    return expanded


def _to_lazy_file(file: ImageFile | Path, position: int) -> LazyFile:
    if isinstance(file, ImageFile):
        return LazyFile(file.name, len(file.content), lambda size: file.content[:size], position)
    with _translate_os_errors():
        return LazyFile(file.name, file.stat().st_size, partial(_read_path, file), position)


def _list_members(file: LazyFile) -> list[LazyFile]:
    content = file.read()
    _check_entry_count(content.count(_ZIP_ENTRY_SIGNATURE))  # before zipfile builds its index
    archive = zipfile.ZipFile(BytesIO(content))
    if _OFFICE_DOCUMENT_MEMBERS.intersection(archive.namelist()):
        return []

    members = []
    for index, member in enumerate(archive.infolist()):
        # For the other methods, zipfile does not limit how much one read decompresses.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ImageError("is a zip with an unsupported compression method: use deflate")
        name = member.filename.replace("\\", "/")  # some Windows tools write backslashes
        if not name.endswith("/"):
            read_prefix = partial(_read_member, archive, member)
            members.append(LazyFile(name, member.file_size, read_prefix, file.position, index))
    return list(filterfalse(_is_metadata_file, members))


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, size: int) -> bytes:
    if size > MAX_MEMBER_BYTES:
        limit_mib = MAX_MEMBER_BYTES >> 20
        raise ImageError(f"has a file in a zip that is larger than the limit of {limit_mib} MiB")

    # One large read would hold the compressed and two decompressed copies at once.
    buffer = BytesIO()
    with archive.open(member) as stream:
        while chunk := stream.read(min(size - buffer.tell(), 2**20)):
            buffer.write(chunk)
    return buffer.getvalue()


def _read_path(path: Path, size: int) -> bytes:
    with _translate_os_errors(), path.open("rb") as stream:
        return stream.read(size)


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # its full message holds the path
        raise ImageError(f"cannot be read: {error.strerror}") from None
