"""The fingerprint, which shows whether a model was edited after its metrics were measured.

Fingerprints are stored, so the hashed keys and their order are part of the file format. They are
listed here, and do not depend on how the classes declare their fields.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from pydantic import TypeAdapter

FINGERPRINT_LENGTH = 16

_MODEL_KEYS = ("flag", "baseline", "terms", "network_sha256")
_FLAG_KEYS = ("name", "comparator", "threshold", "cutoff", "otherwise", "horizon")
_TERM_KEYS = ("axes", "points", "average")
_SLOPE_KEYS = ("feature", "slope", "start", "end", "reference", "step", "unknown", "average")
_AXIS_KEYS = ("feature", "cuts", "levels", "unknown", "closed")
_FORMAT_2_MODEL_KEYS = ("inputs", "preprocessing")

_JSON_ENCODER = TypeAdapter(dict[str, Any])


def compute_fingerprint(document: Mapping[str, Any]) -> str:
    """Hash the fields of a model that determine its estimates and flags.

    Parameters
    ----------
    document : mapping
        The content of `model.json`, without the fields that have their default value.

    Returns
    -------
    str
        The first 16 hexadecimal digits of a SHA-256 digest.
    """
    fields = _select_keys(document, _MODEL_KEYS)
    if "flag" in fields:
        fields["flag"] = _select_keys(fields["flag"], _FLAG_KEYS)
    if "terms" in fields:
        fields["terms"] = [_select_term_keys(term) for term in fields["terms"]]

    if document["format"] >= 2:
        fields |= _sort_keys(_select_keys(document, _FORMAT_2_MODEL_KEYS))
        fields["unknown_codes"] = {
            feature["name"]: sorted(feature["unknown_codes"])
            for feature in document["features"]
            if "unknown_codes" in feature
        }
    if document["format"] >= 3:
        formulas = {
            item["name"]: item["formula"] for item in document["features"] if "formula" in item
        }
        fields["formulas"] = _sort_keys(formulas)

    return sha256(_JSON_ENCODER.dump_json(fields)).hexdigest()[:FINGERPRINT_LENGTH]


def _select_keys(fields: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: fields[key] for key in keys if key in fields}


def _select_term_keys(term: Mapping[str, Any]) -> dict[str, Any]:
    if "slope" in term:
        return _select_keys(term, _SLOPE_KEYS)
    fields = _select_keys(term, _TERM_KEYS)
    fields["axes"] = [_select_keys(axis, _AXIS_KEYS) for axis in term["axes"]]
    return fields


def _sort_keys(value: Any) -> Any:
    """Sort the keys of every JSON object in `value`."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_sort_keys(item) for item in value]
    return value
