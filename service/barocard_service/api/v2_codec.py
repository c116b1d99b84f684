"""Open Inference Protocol tensors, decoded into a batch and encoded from its predictions."""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite, isnan, prod
from typing import Any, NamedTuple

import numpy as np
from msgspec import ValidationError, convert, json
from msgspec.structs import asdict

from barocard_scoring.predictions.outputs import NamedNumbers, Output
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.predictions.record import JSON_ENCODER
from barocard_service.api.json_parsing import check_record_count, parse_json
from barocard_service.api.schemas import (
    MAX_IMAGES,
    InferRequest,
    InferResponse,
    Tensor,
    TensorMetadata,
)
from barocard_service.asgi.request import JSON_LIMITS
from barocard_service.asgi.responses import BINARY, HTTPError, Response
from barocard_service.inference.decoder_pool import Payload
from barocard_service.inference.predictor import Predictor
from barocard_service.inference.records import ID_FIELD, RecordBatch
from barocard_service.settings import MIB

IMAGE_INPUT = "image"
JSON_LENGTH_HEADER = b"inference-header-content-length"


# The outputs of every model, in order. A model's other outputs follow.
COMMON_OUTPUTS = (
    "estimate",
    "interval",
    "range",
    "flag",
    "probability",
    "baseline",
    "contributions",
    "warnings",
    "frames",
    "series",
)

_NUMPY_DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
_LENGTH_PREFIX_BYTES = 4


class DecodedInferRequest(NamedTuple):
    """An inference request, with its tensors as a batch and its images still encoded."""

    id: str
    batch: RecordBatch
    image_files: list[Payload]
    is_binary_by_output: dict[str, bool]
    """The requested outputs, and whether each is to be sent as binary data."""


def describe_inputs(predictor: Predictor) -> list[TensorMetadata]:
    """Return the metadata of each required input. A derived feature is accepted too."""
    datatypes = _get_input_datatypes(predictor)
    derived_names = {feature.name for feature in predictor.model.features if feature.formula}
    names = [name for name in datatypes if name not in derived_names]
    return [TensorMetadata(name, datatypes[name], [-1]) for name in names]


def describe_outputs(predictor: Predictor) -> list[TensorMetadata]:
    """Return the protocol's metadata for each output tensor of `predictor`."""
    return [
        _describe_output(name, predictor.empty_outputs.get(name))
        for name in _list_output_names(predictor)
    ]


def decode_infer_request(
    predictor: Predictor, body: bytearray, json_length: bytes | None, extra_names: Sequence[str]
) -> DecodedInferRequest:
    """Decode a body: JSON of `json_length` bytes, then the data of any binary tensors."""
    if json_length is not None and not (json_length.isdigit() and len(json_length) < 12):
        raise HTTPError(400, "Inference-Header-Content-Length must be a number of bytes")
    binary_offset = len(body) if json_length is None else int(json_length)
    _check_text_size(binary_offset)
    document = parse_json(body[:binary_offset], nan=b"null")
    try:
        request = convert(document, InferRequest)
    except ValidationError:
        detail = "the body must have inputs, each with a name, shape, datatype and data"
        raise HTTPError(422, detail) from None

    binary_data = memoryview(body)[binary_offset:]
    tensors, extra_tensors = _decode_inputs(predictor, request.inputs, binary_data, extra_names)
    record_counts = {len(cells) for cells in tensors.values()}
    if len(record_counts) > 1:
        raise HTTPError(422, "all inputs must have the same number of records")
    record_count = record_counts.pop() if record_counts else 1

    image_files = _decode_images(tensors.pop(IMAGE_INPUT, [])) if predictor.preprocessing else []
    absent_column = [...] * record_count
    columns = [
        list(map(_decode_text, tensors.get(feature.name, absent_column)))
        for feature in predictor.model.features
    ]
    batch = RecordBatch(columns, record_count)
    for name, cells in extra_tensors.items():
        if len(cells) == record_count:
            batch.extra_columns[name] = list(map(_decode_text, cells))
    outputs = _select_outputs(request, predictor, has_ids=ID_FIELD in batch.extra_columns)
    return DecodedInferRequest(request.id or "", batch, image_files, outputs)


def encode_infer_response(
    predictor: Predictor, request: DecodedInferRequest, predictions: Predictions
) -> Response:
    """Encode JSON, followed by the data of any output that was requested as binary."""
    outputs, binary_parts = [], []
    for name, is_binary in request.is_binary_by_output.items():
        metadata = _describe_output(name, predictor.empty_outputs.get(name))
        shape = [len(predictions), *metadata.shape[1:]]
        output = Tensor(name, metadata.datatype, shape, metadata.parameters)
        if is_binary:
            binary_parts.append(_encode_binary_data(predictions, name, output.datatype))
            size = {"binary_data_size": len(binary_parts[-1])}
            output.parameters = (output.parameters or {}) | size
        else:
            output.data = _encode_json_data(predictions, name, output.datatype)
        outputs.append(output)

    info = asdict(predictor.model_info)
    model_name, version = info.pop("model"), info.pop("version")
    parameters = {key: value for key, value in info.items() if value is not None}
    json_part = json.encode(
        InferResponse(model_name, str(version), request.id, parameters, outputs)
    )
    if not binary_parts:
        return Response(json_part)
    headers = [(JSON_LENGTH_HEADER, b"%d" % len(json_part))]
    return Response(b"".join([json_part, *binary_parts]), media_type=BINARY, headers=headers)


def _list_output_names(predictor: Predictor) -> list[str]:
    return list(dict.fromkeys([*COMMON_OUTPUTS, *predictor.empty_outputs, "prediction_id"]))


def _describe_output(name: str, output: Output | None) -> TensorMetadata:
    """Numbers are FP64, and so is a flag, as BOOL has no value for undecided. The rest is JSON."""
    numbers = output.tensor if output else None
    if numbers is None:
        return TensorMetadata(name, "BYTES", [-1])
    metadata = TensorMetadata(name, "FP64", [-1, *numbers.shape[1:]])
    if isinstance(output, NamedNumbers):
        metadata.parameters = {"names": json.encode(output.names).decode()}
    return metadata


def _select_outputs(request: InferRequest, predictor: Predictor, has_ids: bool) -> dict[str, bool]:
    outputs = _list_output_names(predictor) + [ID_FIELD] * has_ids
    is_binary = (request.parameters or {}).get("binary_data_output") is True
    selected = {
        output.name: (output.parameters or {}).get("binary_data", is_binary) is True
        for output in request.outputs or []
    }
    if selected.keys() - outputs:
        raise HTTPError(422, f"the outputs are {', '.join(outputs)}")
    return selected or dict.fromkeys(outputs, is_binary)


def _encode_json_data(predictions: Predictions, name: str, datatype: str) -> list[str | float]:
    """Write a missing number as "NaN": a tensor cannot hold null, and JSON has no NaN."""
    if datatype == "BYTES":
        return [JSON_ENCODER.encode(value).decode() for value in predictions.get_encodable(name)]
    numbers = predictions.get_numbers(name).ravel().tolist()
    return [number if isfinite(number) else "NaN" for number in numbers]


def _encode_binary_data(predictions: Predictions, name: str, datatype: str) -> bytes:
    if datatype != "BYTES":
        numbers = predictions.get_numbers(name)
        return np.where(np.isfinite(numbers), numbers, np.nan).astype("<f8").tobytes()
    elements = map(JSON_ENCODER.encode, predictions.get_encodable(name))
    return b"".join(len(item).to_bytes(_LENGTH_PREFIX_BYTES, "little") + item for item in elements)


def _check_text_size(byte_count: int) -> None:
    if byte_count > JSON_LIMITS.max_bytes:
        max_mib = JSON_LIMITS.max_bytes // MIB
        raise HTTPError(413, f"a request may hold at most {max_mib} MiB besides its binary images")


def _get_input_datatypes(predictor: Predictor) -> dict[str, str]:
    features = predictor.model.features
    datatypes = {feature.name: "BYTES" if feature.levels else "FP64" for feature in features}
    if predictor.preprocessing:
        datatypes[IMAGE_INPUT] = "BYTES"
    return datatypes


def _decode_inputs(
    predictor: Predictor,
    inputs: Sequence[Tensor],
    binary_data: memoryview,
    extra_names: Sequence[str],
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Return the cells of the model's tensors, and of the valid ones among `extra_names`."""
    used_names = _get_input_datatypes(predictor)
    tensors: dict[str, list[Any]] = {}
    extra_tensors: dict[str, list[Any]] = {}
    offset = feature_bytes = 0
    for tensor in inputs:
        size = (tensor.parameters or {}).get("binary_data_size")
        content = None
        if size is not None:
            if type(size) is not int or not 0 <= size <= len(binary_data) - offset:
                raise HTTPError(422, "a binary_data_size does not fit the body")
            content = binary_data[offset : offset + size]
            offset += size
        if tensor.name in predictor.feature_names or tensor.name in extra_names:
            feature_bytes += size or 0
            _check_text_size(feature_bytes)
        if tensor.name in tensors:
            raise HTTPError(422, f"the input {tensor.name} appears twice")
        if tensor.name in used_names:
            tensors[tensor.name] = _decode_tensor(tensor, content)
        elif tensor.name in extra_names:
            with suppress(HTTPError):  # the model does not read it, so it fails no request
                extra_tensors[tensor.name] = _decode_tensor(tensor, content)
    return tensors, extra_tensors


def _decode_tensor(tensor: Tensor, content: memoryview | None) -> list[Any]:
    record_count = tensor.shape[0] if tensor.shape else 1
    check_record_count(record_count)
    dtype = _NUMPY_DTYPES.get(tensor.datatype)
    if prod(tensor.shape[1:]) != 1 or (dtype is None and tensor.datatype != "BYTES"):
        detail = f"{tensor.name} must have a standard datatype, and the shape [records]"
        raise HTTPError(422, detail)

    cells: list[Any] | None
    if content is None:
        data = tensor.data or []
        cells = [cell[0] if type(cell) is list and len(cell) == 1 else cell for cell in data]
    elif dtype is None:
        cells = _split_byte_strings(content, max_count=record_count + 1)
    else:
        has_expected_size = len(content) == record_count * dtype.itemsize
        cells = np.frombuffer(content, dtype).tolist() if has_expected_size else None
    if cells is None or len(cells) != record_count:
        raise HTTPError(422, f"the data of {tensor.name} does not match its shape")

    if tensor.datatype in ("FP16", "FP32"):
        cells = _widen_floats(cells, _NUMPY_DTYPES[tensor.datatype])
    # NaN is a tensor's only null.
    return [None if type(cell) is float and isnan(cell) else cell for cell in cells]


def _widen_floats(cells: list[Any], dtype: np.dtype[Any]) -> list[Any]:
    """Widen through the shortest decimal: a float32 49.17 would fall below a cut at 49.17."""
    with np.errstate(over="ignore"):
        return [float(str(dtype.type(cell))) if type(cell) is float else cell for cell in cells]


def _split_byte_strings(content: memoryview, max_count: int) -> list[memoryview]:
    """Split a binary BYTES tensor, in which each element follows its length."""
    elements: list[memoryview] = []
    end = 0
    while end < len(content) and len(elements) < max_count:
        start = end + _LENGTH_PREFIX_BYTES
        end = start + int.from_bytes(content[end:start], "little")
        if end > len(content):
            raise HTTPError(422, "a BYTES input is truncated")
        elements.append(content[start:end])
    return elements


def _decode_text(cell: Any) -> Any:
    """Read empty text as unknown, since a BYTES tensor has no null."""
    text = str(cell, "utf-8", "replace") if type(cell) is memoryview else cell
    return None if text == "" else text


def _decode_images(cells: list[Any]) -> list[Payload]:
    if not cells:
        raise HTTPError(422, "this model needs the input image: a file or a zip for each record")
    if len(cells) > MAX_IMAGES:
        raise HTTPError(413, f"a request may hold at most {MAX_IMAGES} images")
    try:
        return [
            cell if type(cell) is memoryview else b64decode(cell, validate=True) for cell in cells
        ]
    except TypeError, ValueError:
        raise HTTPError(422, "each image must be binary data, or Base64 text") from None
