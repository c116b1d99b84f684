"""Decode a multipart upload. The parsing runs in a decoder process, in memory only."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from python_multipart import multipart

from barocard_scoring.errors import ImageError, ModelError
from barocard_scoring.images.file_loading import MAX_FILES, ImageFile
from barocard_scoring.images.types import FrameSelection, PreprocessedImage, Preprocessing
from barocard_service.api.json_parsing import build_record_batch, parse_json
from barocard_service.asgi.request import UPLOAD_LIMITS, Request
from barocard_service.asgi.responses import HTTPError
from barocard_service.inference.decoder_pool import DecoderPool
from barocard_service.inference.image_jobs import preprocess_files
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.records import RecordBatch, make_image_error
from barocard_service.settings import MIB

MULTIPART = "multipart/form-data"
MAX_RECORD_BYTES = MIB
MAX_PARTS = MAX_FILES + 3

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs what it rejects


class ParsedUpload(NamedTuple):
    """An upload's record, and its preprocessed image or the error that rejects it."""

    record_json: bytes
    image: PreprocessedImage | ImageError


async def read_upload(
    request: Request, predictor: Predictor, decoders: DecoderPool, extra_names: Sequence[str]
) -> RecordBatch:
    """Read a body with the parts `image`, and optionally `record`, `frames` and `series`."""
    if request.media_type != MULTIPART:
        raise HTTPError(415, f"this model takes {MULTIPART}, with a record and an image")
    content_type = request.headers[b"content-type"]
    body = await request.read_body(UPLOAD_LIMITS)
    try:
        upload = await decoders.run(
            request.client, parse_upload, body, content_type, predictor.preprocessing
        )
    except ImageError as error:
        raise make_image_error(0, error) from None

    record = parse_json(upload.record_json, "the record")
    batch = build_record_batch(predictor.feature_names, [record], extra_names)
    batch.images = [upload.image]
    return batch


def parse_upload(
    chunks: Iterator[bytes], content_type: bytes, preprocessing: Preprocessing
) -> ParsedUpload:
    """Split a multipart body into its parts, and preprocess its image files."""
    parts = _parse_parts(chunks, content_type)
    _check_parts(parts)
    frames = _parse_frames(parts[b"frames"][0].content) if parts[b"frames"] else None
    series_number = _parse_series(parts[b"series"][0].content) if parts[b"series"] else None
    image = preprocess_files(parts[b"image"], preprocessing, frames, series_number)
    return ParsedUpload(parts[b"record"][0].content if parts[b"record"] else b"{}", image)


def _parse_parts(chunks: Iterator[bytes], content_type: bytes) -> dict[bytes, list[ImageFile]]:
    """Return the parts by field name."""
    parts: dict[bytes, list[ImageFile]] = defaultdict(list)
    part_count = 0
    is_complete = False

    def add_part(field_name: bytes | None, file_name: bytes | None, content: bytes | None) -> None:
        nonlocal part_count
        part_count += 1
        if part_count > MAX_PARTS:
            raise HTTPError(413, f"an upload may have at most {MAX_FILES:,} files")
        file = ImageFile((file_name or b"").decode("latin-1"), content or b"")
        parts[field_name or b""].append(file)

    def on_field(field: Any) -> None:
        add_part(field.field_name, None, field.value)

    def on_file(file: Any) -> None:
        add_part(file.field_name, file.file_name, file.file_object.getvalue())

    def on_end() -> None:
        nonlocal is_complete
        is_complete = True

    try:
        boundary = multipart.parse_options_header(content_type)[1].get(b"boundary")
        parser = multipart.FormParser(
            MULTIPART, on_field, on_file, on_end, boundary, config={"MAX_MEMORY_FILE_SIZE": inf}
        )
        for chunk in chunks:
            parser.write(chunk)
    except HTTPError, MemoryError:
        raise
    except Exception:  # the parser's message may quote the body
        raise HTTPError(400, f"the body is not valid {MULTIPART}") from None
    if not is_complete:
        raise HTTPError(400, "the body is truncated before its closing boundary")
    return parts


def _check_parts(parts: dict[bytes, list[ImageFile]]) -> None:
    is_repeated = any(len(parts[name]) > 1 for name in (b"record", b"frames", b"series"))
    if is_repeated or not parts[b"image"]:
        raise HTTPError(
            422,
            "send one or more parts named image, "
            "and at most one each named record, frames and series",
        )
    if any(len(part.content) > MAX_RECORD_BYTES for part in parts[b"record"] + parts[b"frames"]):
        raise HTTPError(413, f"the record may be at most {MAX_RECORD_BYTES // MIB} MiB")


def _parse_frames(content: bytes) -> FrameSelection:
    try:
        return FrameSelection.from_json(content, "frames")
    except ModelError:  # its text may quote a key
        names = ", ".join(FrameSelection.model_fields)
        detail = f"frames must be a JSON object with integers from 0 for any of {names}"
        raise HTTPError(422, detail) from None


def _parse_series(content: bytes) -> int:
    if not re.fullmatch(rb"\s*-?\d{1,12}\s*", content):
        raise HTTPError(422, "series must be an integer: the DICOM series number")
    return int(content)
