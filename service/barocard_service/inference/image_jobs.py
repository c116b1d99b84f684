"""The preprocessing that runs in a decoder process."""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from io import BytesIO

from barocard_scoring.errors import ImageError
from barocard_scoring.images.file_loading import ImageFile
from barocard_scoring.images.types import FrameSelection, PreprocessedImage, Preprocessing
from barocard_service.settings import ServiceSettings


def preprocess_files(
    files: list[ImageFile],
    preprocessing: Preprocessing,
    frames: FrameSelection | None = None,
    series_number: int | None = None,
) -> PreprocessedImage | ImageError:
    """Preprocess one image. A rejection is returned, so that the record is validated first."""
    from barocard_scoring.images.preprocessing import preprocess_image  # the worker needs no codec

    try:
        image = preprocess_image(files, preprocessing, frames, series_number)
    except ImageError as error:
        return error.with_traceback(None)
    return image._replace(sha256=_hash_files(files)) if _is_log_enabled() else image


def preprocess_stream(
    chunks: Iterator[bytes], preprocessing: Preprocessing
) -> PreprocessedImage | ImageError:
    """Preprocess an image that is one file or one zip."""
    file = BytesIO()
    file.writelines(chunks)
    return preprocess_files([ImageFile("", file.getvalue())], preprocessing)


def _hash_files(files: list[ImageFile]) -> str:
    """Return the SHA-256 of one file, or of the sorted lines of several files' SHA-256."""
    digests = sorted(sha256(file.content).hexdigest() for file in files)
    if len(digests) == 1:
        return digests[0]
    return sha256("".join(f"{digest}\n" for digest in digests).encode()).hexdigest()


@cache
def _is_log_enabled() -> bool:
    return bool(ServiceSettings.load().prediction_log)
