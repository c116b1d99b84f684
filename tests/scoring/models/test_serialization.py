import json

import jsonschema
import pytest
from hypothesis import given

from barocard import BarocardError, Card, Schema, load
from support.card_strategies import generate_card
from support.cards import (
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
)
from support.cli import ROOT

NUMBER = make_numeric_feature("a")
CATEGORY = make_categorical_feature("b", "x", "y")


def read_published_schema(name):
    return json.loads((ROOT / f"docs/{name}.schema.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("name", "model_class"), [("card", Card), ("schema", Schema)])
def test_published_json_schema_is_current(name, model_class):
    assert read_published_schema(name) == model_class.model_json_schema(), "run make schemas"


@pytest.mark.parametrize("name", ["card", "schema"])
def test_published_json_schema_is_valid(name):
    jsonschema.Draft202012Validator.check_schema(read_published_schema(name))


def test_json_schema_accepts_card(mpap):
    jsonschema.validate(json.loads(mpap.to_json()), Card.model_json_schema())


def test_json_schema_misspelled_field_is_rejected(mpap):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(mpap.to_json()) | {"basline": 1}, Card.model_json_schema())


@given(generate_card())
def test_to_json_round_trips(card):
    assert Card.from_json(card.to_json().encode(), "file").model_dump() == card.model_dump()


@pytest.mark.parametrize(
    ("features", "terms", "cause"),
    [
        ([NUMBER], [make_step_term("a", [2, 1], [0, 1, 2])], "increasing order"),
        ([NUMBER], [make_step_term("a", [1], [0, 1, 2])], "needs 2 points"),
        ([NUMBER], [make_step_term("a", [1], [0, 1], unknown=True)], "needs 3 points"),
        ([NUMBER], [make_step_term("a", [1], [0, [1]])], "finite numbers"),
        ([NUMBER], [make_step_term("a", [1], [0, float("nan")])], "finite numbers"),
        ([NUMBER], [make_step_term("a", [1], [0, True])], "finite numbers"),
        ([NUMBER], [make_step_term("a", [float("inf")], [0, 1])], "finite number"),
        ([NUMBER], [make_step_term("a", [1], [5, 0.1 + 0.2])], "15 digits"),
        ([NUMBER], [make_step_term("z", [1], [0, 1])], "z, which is not among the features"),
        ([NUMBER], [make_step_term("a", [1], [0, 1])] * 2, "more than once"),
        ([NUMBER, NUMBER], [make_step_term("a", [1], [0, 1])], "more than once"),
        ([NUMBER, CATEGORY], [make_step_term("a", [1], [0, 1])], "no term uses the feature b"),
        ([CATEGORY], [make_level_term("b", {"x": 1})], "each of its levels once"),
        (
            [make_numeric_feature("a", limits=[2, 100])],
            [make_step_term("a", [0.5], [0, 1])],
            "outside its limits",
        ),
        (
            [make_numeric_feature("a", limits=[9, 1])],
            [make_step_term("a", [5], [0, 1])],
            "lowest, highest",
        ),
    ],
)
def test_card_invalid_fields_name_cause(features, terms, cause):
    with pytest.raises(BarocardError, match=cause):
        make_card(features, terms)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b"\xff\x00\xfe", "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 17 * 2**20, "limit of 16 MiB"),
        (b'{"format": 1, "format": 1}', "'format' appears more than once"),
        (b'{"format": 4, "novelty": 1}', "format 4 is newer than this release"),
        (b'{"format": 1}', "baseline: Field required"),
    ],
    ids=range(7),
)
def test_load_invalid_file_names_cause(tmp_path, content, cause):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(BarocardError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_windows_encoding_gives_same_card(tmp_path, mpap, encoding):
    (tmp_path / "model.json").write_text(mpap.to_json(), encoding=encoding, newline="\r\n")
    assert load(tmp_path) == mpap


@pytest.fixture
def edited_card(mpap):
    return mpap.model_copy(update={"baseline": 1})


def test_save_existing_card_is_not_replaced(tmp_path, mpap, edited_card):
    mpap.save(tmp_path)
    with pytest.raises(BarocardError, match="already exists"):
        edited_card.save(tmp_path)
    assert load(tmp_path) == mpap


def test_save_with_overwrite_replaces_card(tmp_path, mpap, edited_card):
    mpap.save(tmp_path)
    edited_card.save(tmp_path, overwrite=True)
    assert load(tmp_path) == edited_card


def test_save_with_overwrite_keeps_other_files(tmp_path, mpap, edited_card):
    mpap.save(tmp_path)
    (tmp_path / "notes.txt").write_text("notes")
    edited_card.save(tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "notes.txt"]


def test_save_failure_writes_no_file(tmp_path, mpap):
    (tmp_path / "schema.json").mkdir()
    with pytest.raises(BarocardError, match="not a regular file"):
        mpap.save(tmp_path, schema=Schema(), overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["schema.json"]
