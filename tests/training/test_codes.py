"""The `codes` of a schema, from training to promotion."""

import pytest

from barocard import Card, Registry, RegScore, Schema
from barocard_registry.errors import PromotionError
from barocard_scoring.schema.columns import Coding
from barocard_training.data.training_input import TrainingInput
from support.cards import make_synthetic_clinic

FIRST_CODING = Coding(system="urn:example:measurements", code="first")
SECOND_CODING = Coding(system="urn:example:measurements", code="second")


def make_schema(names, coding):
    return Schema(columns=[{"name": name, "codes": [coding]} for name in names])


@pytest.fixture(scope="module")
def card():
    X, y = make_synthetic_clinic(rows=200)
    return RegScore(2, schema=make_schema(X.columns, FIRST_CODING)).fit(X, y).card_


def test_training_schema_with_codes_stores_them(card):
    stored = Card.from_json(card.to_json().encode(), "the card")
    assert {feature.codes for feature in stored.features} == {(FIRST_CODING,)}


def test_retraining_schema_has_codes_of_model_and_table(card):
    X, y = make_synthetic_clinic(rows=200)
    table_schema = make_schema(card.columns, SECOND_CODING)
    schema = TrainingInput.from_model(card, X.assign(pressure=y), schema=table_schema).schema
    columns = {column.name: column for column in schema.columns}
    assert columns[card.columns[0]].codes == (FIRST_CODING, SECOND_CODING)


def test_promotion_removed_code_is_rejected(card, tmp_path):
    registry = Registry(tmp_path)
    registry.promote(registry.publish(card, "clinic"))
    features = [feature.model_copy(update={"codes": ()}) for feature in card.features]
    version = registry.publish(card.model_copy(update={"features": features}), "clinic")
    with pytest.raises(PromotionError, match="no longer has the code urn:example:measurements"):
        registry.promote(version)
