"""The Open Inference Protocol, through Triton's client."""

import json

import jsonschema
import numpy as np
import pandas as pd
import pytest
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support.cards import FIELDS, PUBLISHED_CASES
from support.server import API_KEY, run_server, sum_metric, wait_until
from support.stored import CINE, STORED

HEADERS = {"Authorization": f"Bearer {API_KEY}"}

# The constraints of `inference_response` in the protocol's OpenAPI document.
SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}
PARAMETERS_SCHEMA = {"type": "object", "additionalProperties": SCALAR_SCHEMA}
OUTPUT_SCHEMA = {
    "required": ["name", "shape", "datatype", "data"],
    "properties": {
        "name": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "datatype": {"type": "string"},
        "parameters": PARAMETERS_SCHEMA,
        "data": {"type": "array", "items": SCALAR_SCHEMA},
    },
}
RESPONSE_SCHEMA = {
    "required": ["model_name", "outputs"],
    "properties": {
        **{name: {"type": "string"} for name in ("model_name", "model_version", "id")},
        "parameters": PARAMETERS_SCHEMA,
        "outputs": {"type": "array", "items": OUTPUT_SCHEMA},
    },
}


@pytest.fixture(scope="module")
def http_client(server_directory, stored):
    options = {"headers": HEADERS, "BAROCARD_API_KEYS": f"tests:{API_KEY} predict metrics"}
    with run_server(server_directory, stored, **options) as client:
        yield client


@pytest.fixture(scope="module")
def client(http_client):
    return triton.InferenceServerClient(f"127.0.0.1:{http_client.base_url.port}")


def infer(client, name, columns, is_binary=True, **options):
    tensors = []
    for input_name, cells in columns.items():
        tensor = triton.InferInput(input_name, list(cells.shape), np_to_triton_dtype(cells.dtype))
        tensors.append(tensor.set_data_from_numpy(cells, is_binary))
    return client.infer(name, tensors, headers=dict(HEADERS), **options)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infer_published_cases_match(client, dtype, is_binary):
    cases = PUBLISHED_CASES if is_binary else PUBLISHED_CASES[:6]  # it writes no NaN as JSON
    values, estimates, _, flags, _ = zip(*cases, strict=True)
    columns = dict(zip(FIELDS, np.array(values, dtype).T.copy(), strict=True))

    result = infer(client, "mpap", columns, is_binary, request_id="7")

    np.testing.assert_equal(result.as_numpy("estimate"), np.array(estimates, float))
    np.testing.assert_equal(result.as_numpy("flag"), np.array(flags, float))
    assert result.as_numpy("range").shape == (len(cases), 2)
    assert json.loads(result.as_numpy("contributions")[1])[0]["points"] == 8.14
    assert result.get_response()["id"] == "7"
    assert result.get_response()["model_version"] == "1"


@pytest.mark.parametrize(("name", "tolerance"), [("ics", 0), ("plr", 0.31)])
def test_infer_levels_and_images_match_stored_predictions(client, name, tolerance):
    table = pd.read_csv(STORED / "records.csv").assign(image=CINE)
    columns = {}
    for tensor in client.get_model_metadata(name, "1", headers=HEADERS)["inputs"]:
        cells = table[tensor["name"]]
        is_text = tensor["datatype"] == "BYTES"
        columns[cells.name] = (
            cells.fillna("").to_numpy(object) if is_text else cells.to_numpy(float)
        )

    outputs = [triton.InferRequestedOutput("estimate")]
    result = infer(client, name, columns, model_version="1", outputs=outputs)

    expected = [row["estimate"] for row in json.loads((STORED / "answers.json").read_text())[name]]
    assert result.as_numpy("estimate") == pytest.approx(expected, abs=tolerance)
    assert result.as_numpy("flag") is None
    assert result.get_response()["parameters"]["synthetic"] is True


def test_server_is_live_and_ready(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata(HEADERS)["name"] == "barocard"


@pytest.mark.parametrize(("name", "expected"), [("mpap", True), ("other", False)])
def test_model_readiness_follows_registry(client, name, expected):
    assert client.is_model_ready(name, headers=HEADERS) is expected


def test_model_metadata_without_key_is_rejected(client):
    with pytest.raises(InferenceServerException, match="API key"):
        client.get_model_metadata("mpap")


def test_infer_absent_input_is_named(client):
    with pytest.raises(InferenceServerException, match="reveal_score is absent"):
        infer(client, "mpap", {"vmi": np.ones(1)})


def test_infer_unequal_lengths_are_rejected(client):
    with pytest.raises(InferenceServerException, match="same number of records"):
        infer(client, "mpap", {"vmi": np.ones(1), "rvef": np.ones(2)})


def post_json_tensors(http_client, records, query=""):
    inputs = [
        {"name": name, "datatype": "FP64", "shape": [len(records)], "data": list(cells)}
        for name, cells in zip(FIELDS, zip(*records, strict=True), strict=True)
    ]
    return http_client.post(f"/v2/models/mpap/infer{query}", json={"inputs": inputs})


def test_infer_json_response_matches_protocol_schema(http_client):
    response = post_json_tensors(http_client, [case[0] for case in PUBLISHED_CASES])
    jsonschema.validate(response.json(), RESPONSE_SCHEMA)
    for output in response.json()["outputs"]:
        assert len(output["data"]) == np.prod(output["shape"])


def test_infer_undecided_flag_is_not_falsy(http_client):
    undecided = next(case[0] for case in PUBLISHED_CASES if case[3] is None)
    outputs = post_json_tensors(http_client, [undecided]).json()["outputs"]
    assert next(output["data"] for output in outputs if output["name"] == "flag") == ["NaN"]


@pytest.mark.parametrize("name", ["estimate", "range", "flag", "contributions"])
def test_infer_binary_output_equals_json_output(client, name):
    columns = dict(
        zip(FIELDS, np.array([case[0] for case in PUBLISHED_CASES], float).T.copy(), strict=True)
    )
    as_binary, as_json = (
        infer(client, "mpap", columns, outputs=[triton.InferRequestedOutput(name, is_binary)])
        for is_binary in (True, False)
    )
    assert "binary_data_size" in as_binary.get_output(name)["parameters"]
    assert "data" in as_json.get_output(name)
    binary_values = as_binary.as_numpy(name)
    if name == "contributions":
        binary_values = [value.decode() for value in binary_values]
    np.testing.assert_equal(np.array(binary_values), np.array(as_json.as_numpy(name).tolist()))


def count_records_after_block(http_client, model):
    """Flushes run in the order of their requests, so wait for that of one more block of `mpap`."""
    count_before = sum_metric(http_client, "records_total", model="mpap")
    post_json_tensors(http_client, [PUBLISHED_CASES[0][0]] * 200).raise_for_status()
    wait_until(lambda: sum_metric(http_client, "records_total", model="mpap") >= count_before + 200)
    return sum_metric(http_client, "records_total", model=model)


def test_infer_trial_request_is_not_monitored(http_client):
    records = [PUBLISHED_CASES[0][0]] * 1000
    post_json_tensors(http_client, records, "?monitor=false").raise_for_status()
    assert count_records_after_block(http_client, "mpap") < 1000


def test_infer_rejected_image_counts_no_record(client, http_client, stored):
    columns = {
        feature.name: np.full(2, "", object) if feature.levels else np.full(2, np.nan)
        for feature in stored.load("prs").features
    }
    columns["image"] = np.array([CINE, b"no image"], object)
    for _ in range(20):
        with pytest.raises(InferenceServerException, match="In record 1, image"):
            infer(client, "prs", columns)
    assert count_records_after_block(http_client, "prs") == 0
