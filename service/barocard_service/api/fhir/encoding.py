"""Encode one prediction as a Bundle of an Observation, and of the Device that is the model."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from msgspec import json

from barocard_scoring.models.base import Model
from barocard_scoring.predictions.outputs import Flags, Labels, NamedNumbers, Numbers, Ranges
from barocard_scoring.predictions.record import Prediction, Range
from barocard_service.api.fhir.decoding import DecodedBundle
from barocard_service.api.fhir.resources import UCUM_SYSTEM, is_valid_reference
from barocard_service.api.fhir.ucum import find_ucum_code
from barocard_service.inference.predictor import Predictor

# An estimate never has the code of a measurement, so that no system mistakes it for one.
ESTIMATE_SYSTEM = "urn:barocard:estimate"
COMPONENT_SYSTEM = "urn:barocard:component"
REQUEST_SYSTEM = "urn:barocard:request"
PREDICTION_SYSTEM = "urn:barocard:prediction"
RISK_SYSTEM = "urn:barocard:risk"
CHECKSUM_SYSTEM = "urn:barocard:checksum"
ABSENT_REASON_SYSTEM = "http://terminology.hl7.org/CodeSystem/data-absent-reason"

type JsonObject = dict[str, Any]

_DESCRIBED_OUTPUTS = {
    "estimate",
    "interval",
    "range",
    "flag",
    "probability",
    "risks",
    "baseline",
    "unusual_image",
}
_UNKNOWN_VALUE = {
    "dataAbsentReason": {"coding": [{"system": ABSENT_REASON_SYSTEM, "code": "unknown"}]}
}


def encode_bundle(
    predictor: Predictor, prediction: Prediction, inputs: DecodedBundle, request_id: str
) -> bytes:
    """Return the JSON of the response Bundle for `prediction`."""
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    device_url = uuid4().urn
    ids = {REQUEST_SYSTEM: request_id, PREDICTION_SYSTEM: prediction.prediction_id}
    observation = _build_observation(predictor, prediction, inputs) | {
        "identifier": [
            {"system": system, "value": value} for system, value in ids.items() if value
        ],
        "issued": timestamp,
        "device": {"reference": device_url},
    }
    entries = [
        {"fullUrl": uuid4().urn, "resource": observation},
        {"fullUrl": device_url, "resource": _build_device(predictor)},
    ]
    return json.encode(
        {"resourceType": "Bundle", "type": "collection", "timestamp": timestamp, "entry": entries}
    )


def _build_observation(
    predictor: Predictor, prediction: Prediction, inputs: DecodedBundle
) -> JsonObject:
    model = predictor.model
    link = model.link_function
    unit = _describe_unit(model.total_unit)
    notes = [model.notice]
    if model.provenance.synthetic:
        notes.append("The model was trained on synthetic data.")
    notes += [*prediction.notes, *prediction.warnings, *inputs.notes]

    observation = {
        "resourceType": "Observation",
        "status": "final" if inputs.is_final else "preliminary",
        "code": {
            "coding": [{"system": ESTIMATE_SYSTEM, "code": predictor.version.name}],
            "text": f"Model {link.total_name} for {model.target.label or model.target.name}",
        },
        "subject": _build_subject(inputs),
        "effectiveDateTime": inputs.as_of.isoformat(),
        **_build_quantity_value(prediction.estimate, unit),
        "note": [{"text": note} for note in notes if note.strip()],
        "derivedFrom": inputs.input_references,
        "component": [*_iter_components(predictor, prediction, unit), *_iter_input_dates(inputs)],
    }
    return {name: value for name, value in observation.items() if value}  # FHIR has no empty value


def _iter_components(
    predictor: Predictor, prediction: Prediction, unit: JsonObject
) -> Iterator[JsonObject]:
    model = predictor.model
    if prediction.interval:
        value = _build_range_value(prediction.interval, unit)
        yield _build_component("interval", "Prediction interval", value)
    if prediction.range and prediction.range[0] != prediction.range[1]:
        value = _build_range_value(prediction.range, unit)
        yield _build_component("range", "Range over the unknown values", value)
    if model.flag_rule:
        value = _UNKNOWN_VALUE if prediction.flag is None else {"valueBoolean": prediction.flag}
        yield _build_component("flag", model.flag_rule, value)
    if model.has_probability:
        value = _build_quantity_value(prediction.probability, _describe_unit(None))
        yield _build_component("probability", f"Probability of {model.condition}", value)
    yield from _iter_risks(model, prediction)
    if prediction.unusual_image:
        text = "The image is unlike the training images"
        yield _build_component("unusual-image", text, {"valueBoolean": True})
    if prediction.patient_check:
        text = "Check of the study's PatientID"
        yield _build_component("patient-check", text, {"valueString": prediction.patient_check})
    yield from _iter_other_components(predictor, prediction)

    yield _build_component("baseline", "Baseline", _build_quantity_value(prediction.baseline, unit))
    for contribution in prediction.contributions:
        value = _build_quantity_value(contribution.points, unit)
        yield _build_component("contribution", contribution.rule, value)


def _iter_risks(model: Model, prediction: Prediction) -> Iterator[JsonObject]:
    """Yield each horizon's or class's probability, with its key in `risks` as a second code."""
    for column in model.link_function.list_risk_columns(model.target):
        value = _build_quantity_value(
            (prediction.risks or {}).get(column.label), _describe_unit(None)
        )
        component = _build_component("risks", f"Probability of {column.condition}", value)
        component["code"]["coding"].append({"system": RISK_SYSTEM, "code": column.label})
        yield component


def _iter_other_components(predictor: Predictor, prediction: Prediction) -> Iterator[JsonObject]:
    """Yield the model's remaining outputs by their kinds. A name with `_` has a code with `-`."""
    units = {feature.name: feature.unit for feature in predictor.model.features}
    for name, output in predictor.empty_outputs.items():
        value = getattr(prediction, name)
        if name in _DESCRIBED_OUTPUTS or value is None:
            continue
        code, text = name.replace("_", "-"), name.replace("_", " ").capitalize()
        match output:
            case Numbers():
                yield _build_component(code, text, _build_quantity_value(value, {}))
            case Flags():
                yield _build_component(code, text, {"valueBoolean": value})
            case Ranges():
                yield _build_component(code, text, _build_range_value(value, {}))
            case Labels():
                yield _build_component(code, text, {"valueString": value})
            case NamedNumbers():
                for key, number in value.items():
                    quantity = _build_quantity_value(number, _describe_unit(units.get(key)))
                    yield _build_component(code, key, quantity)


def _iter_input_dates(inputs: DecodedBundle) -> Iterator[JsonObject]:
    for name, date_text in inputs.input_dates.items():
        yield _build_component("input-date", name, {"valueDateTime": date_text})


def _build_device(predictor: Predictor) -> JsonObject:
    version = predictor.version
    return {
        "resourceType": "Device",
        "identifier": [{"system": CHECKSUM_SYSTEM, "value": version.checksum}],
        "deviceName": [{"name": version.name, "type": "model-name"}],
        "version": [{"value": str(version.number)}],
    }


def _build_subject(inputs: DecodedBundle) -> JsonObject:
    subject = inputs.subject
    if subject.reference:
        return {"reference": subject.reference}
    if subject.identifiers:
        identifier = subject.identifiers[0]
        system = {"system": identifier.system} if is_valid_reference(identifier.system) else {}
        return {"identifier": system | {"value": identifier.value}}
    return {}


def _describe_unit(schema_unit: str | None) -> JsonObject:
    """Return the unit's elements of a Quantity."""
    code = find_ucum_code(schema_unit)
    text = {"unit": schema_unit} if schema_unit else {}
    return text | ({"system": UCUM_SYSTEM, "code": code} if code else {})


def _build_component(code: str, text: str, value: Mapping[str, Any]) -> JsonObject:
    return {"code": {"coding": [{"system": COMPONENT_SYSTEM, "code": code}], "text": text}, **value}


def _build_quantity_value(number: float | None, unit: JsonObject) -> JsonObject:
    if number is None:
        return _UNKNOWN_VALUE
    return {"valueQuantity": {"value": number} | unit}


def _build_range_value(bounds: Range, unit: JsonObject) -> JsonObject:
    """An unbounded end is omitted."""
    ends = zip(("low", "high"), bounds, strict=True)
    quantities = {name: {"value": bound} | unit for name, bound in ends if bound is not None}
    return {"valueRange": quantities} if quantities else _UNKNOWN_VALUE
