"""Every kind of card gives the same predictions in Python, on the command line, in /v1 and /v2."""

import asyncio
import json
from base64 import b64encode
from decimal import Decimal
from io import StringIO
from math import isfinite

import httpx
import jsonschema
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from barocard import Registry
from barocard.cli import app as command_line
from barocard_service.app import create_app
from barocard_service.settings import ServiceSettings
from support.cli import ROOT
from support.networks import make_brightness_classifier
from support.random_cards import generate_card, generate_table

pytestmark = pytest.mark.slow

SEEDS = range(16)
ROW_COUNT = 60
REPEAT_COUNT = 4  # so that equal predictions share their JSON


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    registry = Registry(tmp_path_factory.mktemp("registry"))
    for seed in SEEDS:
        registry.promote(registry.publish(generate_card(seed), f"card{seed}"))
    return registry


@pytest.fixture(scope="module")
def send(registry):
    """Send requests concurrently, so that small ones share a batch, and return the responses."""
    app = create_app(ServiceSettings(auth="proxy", poll_seconds=3600), registry, None)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")

    async def send_all(path, bodies):
        requests = [client.request("POST" if body else "GET", path, json=body) for body in bodies]
        return [response.json() for response in await asyncio.gather(*requests)]

    with asyncio.Runner() as runner:
        yield lambda path, *bodies: runner.run(send_all(path, bodies or [None]))


@pytest.fixture(scope="module", params=SEEDS)
def case(request, registry):
    """A card's name, a table with valid and invalid rows, and its predictions in Python."""
    name = f"card{request.param}"
    table = pd.concat([generate_table(request.param, ROW_COUNT)] * REPEAT_COUNT, ignore_index=True)
    return name, table, registry.load(name).predict(table)


def to_records(table):
    return table.astype(object).where(table.notna(), None).to_dict("records")


def predict_valid_rows(send, case):
    name, table, expected = case
    records = to_records(table[expected.error.isna()])
    (response,) = send(f"/v1/models/{name}/predict", {"records": records})
    return response


def to_cells(prediction):
    """Return the table cells that the manual gives for the fields of a /v1 prediction."""
    cells = {name: prediction.get(name) for name in ("estimate", "flag", "probability", "band")}
    for name, prefix in [
        ("interval", ""),
        ("range", "range_"),
        ("probability_range", "probability_"),
    ]:
        cells[f"{prefix}low"], cells[f"{prefix}high"] = prediction.get(name) or (None, None)
    for name, prefix in [("risks", "risk_"), ("derived", "derived_")]:
        cells |= {prefix + key: value for key, value in prediction.get(name, {}).items()}
    cells |= {name: "; ".join(prediction.get(name, ())) or None for name in ("warnings", "notes")}
    cells["baseline"] = prediction["baseline"]
    return {name: value for name, value in cells.items() if value is not None}


def to_comparable(prediction):
    return {name: value for name, value in prediction.items() if name != "prediction_id"}


def test_v1_equals_python(send, case):
    _, _, expected = case
    rows = expected[expected.error.isna()].replace([np.inf, -np.inf], np.nan)
    rows = rows.drop(columns=["model", *rows.filter(regex="^points_")])
    expected_cells = [row.dropna().to_dict() for _, row in rows.iterrows()]
    assert list(map(to_cells, predict_valid_rows(send, case)["predictions"])) == expected_cells


def test_v1_contributions_add_up_to_estimate(send, case):
    predictions = predict_valid_rows(send, case)["predictions"]
    estimated = [prediction for prediction in predictions if prediction["estimate"] is not None]
    assert estimated
    for prediction in estimated:
        points = [prediction["baseline"], *(item["points"] for item in prediction["contributions"])]
        assert sum(map(Decimal, map(str, points))) == Decimal(str(prediction["estimate"]))


def test_v1_concurrent_single_records_equal_one_batch(send, case):
    name, table, expected = case
    bodies = [{"records": [record]} for record in to_records(table[:ROW_COUNT])]
    batch_predictions = iter(predict_valid_rows(send, case)["predictions"])

    responses = send(f"/v1/models/{name}/predict", *bodies)

    for response, error in zip(responses, expected.error[:ROW_COUNT], strict=True):
        if pd.isna(error):
            (prediction,) = response["predictions"]
            assert to_comparable(prediction) == to_comparable(next(batch_predictions))
        else:
            assert "; ".join(entry["cause"] for entry in response["errors"]) == error


def test_command_line_equals_python(registry, case, tmp_path):
    name, table, expected = case
    table.to_csv(tmp_path / "table.csv")
    files = [str(tmp_path / "table.csv"), "--out", str(tmp_path / "output.csv")]
    CliRunner().invoke(command_line, ["predict", name, *files, "--registry", registry.location])

    def read(source):
        return pd.read_csv(source).replace("'=mid'", "=mid'")[expected.columns]  # escaped for Excel

    actual = read(tmp_path / "output.csv")
    pd.testing.assert_frame_equal(
        actual, read(StringIO(expected.to_csv())), check_dtype=False, check_exact=True
    )


def decode_tensor(tensor):
    """Return each record's value as /v1 has it."""
    if tensor["datatype"] == "BYTES":
        return list(map(json.loads, tensor["data"]))
    numbers = np.array(tensor["data"], float).reshape(tensor["shape"])
    if numbers.ndim == 1:
        return [number if isfinite(number) else None for number in numbers.tolist()]
    rows = np.where(np.isnan(numbers), None, numbers).tolist()
    if names := tensor.get("parameters", {}).get("names"):
        return [dict(zip(json.loads(names), row, strict=True)) for row in rows]
    return rows


def test_v2_equals_v1_and_its_metadata(send, case):
    name, table, expected = case
    records = to_records(table[expected.error.isna()])
    (metadata,) = send(f"/v2/models/{name}")
    inputs = [
        tensor | {"shape": [len(records)], "data": [record[tensor["name"]] for record in records]}
        for tensor in metadata["inputs"]
    ]

    (response,) = send(f"/v2/models/{name}/infer", {"inputs": inputs})

    described = [
        item | {"shape": [len(records), *item["shape"][1:]]} for item in metadata["outputs"]
    ]
    assert [item | {"data": None} for item in response["outputs"]] == [
        item | {"data": None} for item in described
    ]
    columns = {tensor["name"]: decode_tensor(tensor) for tensor in response["outputs"]}
    for index, prediction in enumerate(predict_valid_rows(send, case)["predictions"]):
        actual = {field: values[index] for field, values in columns.items()}
        assert actual.keys() >= prediction.keys()
        assert to_cells(actual) == to_cells(prediction)
        assert actual["contributions"] == prediction["contributions"]


def test_bodies_match_openapi_document(send, registry, case):
    name, table, expected = case
    (document,) = send("/openapi.json")
    path = f"/v1/models/{name}/predict"
    request = {"records": to_records(table[expected.error.isna()][:15])}
    (response,) = send(f"{path}?detail=true", request)
    (details,) = send(f"/v1/models/{name}")

    request_schema = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
    jsonschema.Draft202012Validator(request_schema["schema"]).validate(request)
    for body, schema_name in [(response, "PredictResponse"), (details, "ModelDetails")]:
        schema = {
            "$ref": f"#/components/schemas/{schema_name}",
            "components": document["components"],
        }
        jsonschema.Draft202012Validator(schema).validate(body)
    assert details["card"] == json.loads(registry.load(name).to_json())


def test_image_model_without_features_needs_no_record(tmp_path, stored):
    model = make_brightness_classifier(stored.load("plr").preprocessing)
    registry = Registry(tmp_path)
    registry.promote(registry.publish(model, "pah"))
    app = create_app(ServiceSettings(auth="proxy", poll_seconds=3600), registry, None)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    path = ROOT / "tests/stored/format-1/cine.nii.gz"
    content = path.read_bytes()
    tensor = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [2],
        "data": [b64encode(content).decode()] * 2,
    }

    async def send_both():
        upload = await client.post("/v1/models/pah/predict", files={"image": content})
        tensors = await client.post("/v2/models/pah/infer", json={"inputs": [tensor]})
        return upload.json()["predictions"], tensors.json()["outputs"]

    (prediction,), outputs = asyncio.run(send_both())

    expected = model.predict(pd.DataFrame({"image": [path]})).probability[0]
    assert 0 < expected < 1
    assert prediction["probability"] == expected
    assert {item["name"]: item["data"] for item in outputs}["probability"] == [expected] * 2
