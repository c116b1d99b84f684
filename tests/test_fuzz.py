"""Seeded mutations of valid inputs. Each must be accepted or get barocard's own error, quickly.

No unmodified input is sent, and each test must see both outcomes. It therefore fails if the
mutations never reach the code under test.
"""

import asyncio
import gzip
import io
import json
import os
import random
import resource
import time
import zipfile
from collections import Counter
from contextlib import contextmanager
from copy import deepcopy

import httpx
import pandas as pd
import pyreadstat
import pytest
from pydicom import uid

from barocard import BarocardError
from barocard_scoring.models.loading import deserialize_model
from barocard_scoring.tabular.readers import open_table
from barocard_scoring.tabular.table_loading import load_table
from barocard_service.app import create_app
from barocard_service.settings import ServiceSettings
from support.cards import POSITIVE_RECORD, make_synthetic_clinic
from support.images import (
    CINE,
    STILL,
    compress_dicom,
    encode_still_image,
    make_enhanced_dicom,
    make_nifti,
    make_phantom,
    preprocess_bytes,
    to_dicom_bytes,
    to_zip_bytes,
)
from support.table_files import make_workbook

pytestmark = pytest.mark.slow

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 300))
MAX_CPU_SECONDS = 10
MAX_MEMORY_GROWTH_KIB = 1000 * 1024

EDGE_CASE_NUMBERS = [-1, 0, 2**70, 1e308, -1e-320, float("nan")]
EDGE_CASE_STRINGS = ["", "\0", "é" * 999]
EDGE_CASE_CONTAINERS = [[], {}, [[]], [None], {"a": 1}]
EDGE_CASE_VALUES = [None, True, *EDGE_CASE_NUMBERS, *EDGE_CASE_STRINGS, *EDGE_CASE_CONTAINERS]
TRANSFER_SYNTAXES = {
    "jpeg": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg2000": uid.JPEG2000Lossless,
    "rle": uid.RLELossless,
}
BOTH_OUTCOMES = {"accepted", "rejected"}


@contextmanager
def assert_resource_limits():
    """Limit the CPU time of the block, and the growth of the process's peak memory."""
    start_time = time.process_time()
    start_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    yield
    assert time.process_time() - start_time < MAX_CPU_SECONDS
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_peak < MAX_MEMORY_GROWTH_KIB


def count_outcomes(process_input, inputs):
    """Count the accepted and rejected inputs. Any error but `BarocardError` fails the test."""
    outcomes = Counter()
    for content in inputs:
        with assert_resource_limits():
            try:
                process_input(content)
            except BarocardError:
                outcomes["rejected"] += 1
            else:
                outcomes["accepted"] += 1
    return outcomes


def mutate_bytes(content, round_count=ROUND_COUNT):
    """Yield copies with a few byte pairs replaced or deleted, most of them in the header."""
    for rng in map(random.Random, range(round_count)):
        mutated = bytearray(content)
        for _ in range(rng.choice([1, 2, 8])):
            max_offset = rng.choice([400, 3000, len(mutated)])
            offset = rng.randrange(min(len(mutated), max_offset))
            random_pairs = [rng.randbytes(2), rng.randbytes(2)]
            replacement = rng.choice([b"", b"\0\0", b"\xff\xff", b"\xff\x7f", *random_pairs])
            mutated[offset : offset + 2] = replacement
        if mutated != content:
            yield bytes(mutated)


def iter_json_locations(node):
    """Yield the container and the key of every value in a JSON document."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_json_locations(node[key])


def mutate_json(document, round_count=ROUND_COUNT):
    """Yield copies with one value deleted, or replaced by an edge case or another of its values."""
    original_text = json.dumps(document)
    for rng in map(random.Random, range(round_count)):
        mutated = deepcopy(document)
        locations = list(iter_json_locations(mutated))
        container, key = rng.choice(locations)
        source_container, source_key = rng.choice(locations)

        replacements = [*EDGE_CASE_VALUES, *[source_container[source_key]] * 8]
        container[key] = deepcopy(rng.choice(replacements))
        if rng.random() < 0.1:
            del container[key]

        if (text := json.dumps(mutated)) != original_text:
            yield text.encode()


def mutate_sheet_digits(workbook, round_count):
    """Yield valid archives whose sheet has other addresses, styles and values."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet_name = "xl/worksheets/sheet1.xml"
    sheet = parts[sheet_name]
    data_offsets = range(sheet.index(b"<sheetData"), sheet.index(b"<pageMargins"))
    digit_offsets = [offset for offset in data_offsets if sheet[offset : offset + 1].isdigit()]

    for rng in map(random.Random, range(round_count)):
        offset = rng.choice(digit_offsets)
        replacement = rng.choice([b"", b"0", b"77", b"99999", b"-1", b"x"])
        mutated_sheet = sheet[:offset] + replacement + sheet[offset + 1 :]
        if mutated_sheet == sheet:
            continue
        with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
            for name, content in (parts | {sheet_name: mutated_sheet}).items():
                archive.writestr(name, content)
        yield output.getvalue()


@pytest.mark.parametrize("name", ["mpap", "regscore", "ics", "prs"])
def test_model_loader_mutated_json_never_crashes(stored, name):
    files = stored.load(name).serialize_files()

    def load_and_use(content):
        model = deserialize_model((files | {"model.json": content}).__getitem__, "the model")
        str(model)
        model.to_html()
        model.predict(pd.DataFrame(dict.fromkeys(model.columns, (None, "1"))))

    outcomes = count_outcomes(load_and_use, mutate_json(json.loads(files["model.json"])))
    assert set(outcomes) == BOTH_OUTCOMES


INFER_INPUTS = [
    {"name": name, "shape": [1], "datatype": "FP32", "data": [value]}
    for name, value in POSITIVE_RECORD.items()
]
REQUEST_BODIES = {
    "v1/models/mpap/predict": {"records": [POSITIVE_RECORD, POSITIVE_RECORD.copy()]},
    "v1/models/ics/outcomes": {"outcomes": [{"estimate": 3, "measured": 40}]},
    "v2/models/mpap/infer": {"id": "1", "inputs": INFER_INPUTS, "outputs": [{"name": "flag"}]},
}


@pytest.mark.parametrize(("path", "body"), REQUEST_BODIES.items(), ids=list(REQUEST_BODIES))
def test_request_decoder_mutated_body_never_gives_server_error(stored, path, body):
    settings = ServiceSettings(auth="proxy", poll_seconds=3600)

    async def collect_statuses():
        app = create_app(settings, stored, lifespan_app=None)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
        statuses = set()
        for content in (*mutate_json(body), *mutate_bytes(json.dumps(body).encode())):
            with assert_resource_limits():
                response = await client.post(
                    f"http://127.0.0.1/{path}",
                    content=content,
                    headers={"content-type": "application/json"},
                )
            statuses.add(response.status_code)
            await asyncio.sleep(0)
        return statuses

    assert asyncio.run(collect_statuses()) - {413} == {200, 400, 422}


def make_image_file(image_format, directory):
    match image_format:
        case "dicom":
            return to_dicom_bytes(make_enhanced_dicom([0]))
        case "nifti":
            return gzip.decompress(make_nifti())
        case "zip":
            return to_zip_bytes([make_nifti()])
        case "png":
            return encode_still_image(make_phantom()[0])
    return compress_dicom(make_enhanced_dicom([0]), TRANSFER_SYNTAXES[image_format], directory)


@pytest.mark.filterwarnings(
    "ignore:::pydicom.*"
)  # barocard sets this filter, and pytest resets it.
@pytest.mark.parametrize("image_format", ["dicom", *TRANSFER_SYNTAXES, "nifti", "zip", "png"])
def test_image_reader_mutated_file_never_crashes(image_format, tmp_path):
    preprocessing = STILL if image_format == "png" else CINE

    def preprocess(content):
        assert preprocess_bytes([content], preprocessing).pixels.shape == (3, 128, 128)

    inputs = mutate_bytes(make_image_file(image_format, tmp_path), ROUND_COUNT // 3)
    assert set(count_outcomes(preprocess, inputs)) == BOTH_OUTCOMES


@pytest.fixture
def load_table_bytes(tmp_path):
    def load_table_bytes(content):
        path = tmp_path / "table"
        path.write_bytes(content)
        load_table(open_table(path, ["age"]))

    return load_table_bytes


@pytest.mark.filterwarnings("ignore:column .* is duplicated")
@pytest.mark.parametrize("file_format", ["csv", "excel", "parquet", "stata"])
def test_table_reader_mutated_file_never_crashes(file_format, load_table_bytes):
    table, _ = make_synthetic_clinic(20)
    getattr(table, f"to_{file_format}")(file := io.BytesIO())
    assert set(count_outcomes(load_table_bytes, mutate_bytes(file.getvalue()))) == BOTH_OUTCOMES


@pytest.mark.filterwarnings("ignore:column .* is duplicated")
@pytest.mark.parametrize("file_format", ["sav", "xport", "sas7bdat"])
def test_statistical_reader_mutated_file_never_crashes(file_format, load_table_bytes, tmp_path):
    table, _ = make_synthetic_clinic(20)
    getattr(pyreadstat, f"write_{file_format}")(table, path := tmp_path / "original")
    assert set(count_outcomes(load_table_bytes, mutate_bytes(path.read_bytes()))) == BOTH_OUTCOMES


def test_excel_reader_mutated_sheet_never_crashes(load_table_bytes):
    rows = [["age", "rvef"], [60, 0.5], [None, 48], [70, 10**15]]
    workbook = make_workbook(rows, merged_ranges=["A2:A3"], number_formats={"B2": "0%"})
    inputs = mutate_sheet_digits(workbook, ROUND_COUNT // 3)
    assert set(count_outcomes(load_table_bytes, inputs)) == BOTH_OUTCOMES
