"""The base class of immutable objects that are stored as readable JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Strict, ValidationError

from barocard_scoring.errors import ModelError

MAX_BYTES = 16 * 2**20
MAX_REPORTED_ERRORS = 10

Number = Annotated[float, Strict()]


class FrozenModel(BaseModel):
    """A frozen pydantic model that rejects unknown keys, and keeps values out of its errors."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_dict(cls, fields: object, source: str) -> Self:
        """Validate a parsed JSON document.

        Parameters
        ----------
        fields : dict
            The document.
        source : str
            Where it comes from, which starts an error's message.

        Returns
        -------
        Self

        Raises
        ------
        ModelError
            If it is invalid.
        """
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            messages = map(_format_validation_error, error.errors()[:MAX_REPORTED_ERRORS])
            raise ModelError(f"{source}: {'; '.join(messages)}") from None

    @classmethod
    def from_json(cls, content: bytes, source: str) -> Self:
        """Parse and validate a JSON document.

        Parameters
        ----------
        content : bytes
            The document, as `to_json` writes it.
        source : str
            Where it comes from, which starts an error's message.

        Returns
        -------
        Self

        Raises
        ------
        ModelError
            If it is invalid.
        """
        return cls.from_dict(parse_json(content, source), source)

    def to_json(self) -> str:
        """Serialize with one line for each field, and for each item in a list of objects.

        Fields that have their default value are omitted.
        """
        lines = []
        for key, value in self.model_dump(mode="json", exclude_defaults=True).items():
            text = _dump_json_line(value)
            if text.startswith("[{"):
                text = "[\n    " + ",\n    ".join(map(_dump_json_line, value)) + "\n  ]"
            lines.append(f'  "{key}": {text}')
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def __eq__(self, other: object) -> bool:
        """Compare the fields alone. Pydantic would also compare cached arrays, which raises."""
        names = type(self).model_fields
        return type(self) is type(other) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a validated copy with some fields replaced.

        Parameters
        ----------
        update : mapping, optional
            The new value of each field to replace.
        deep : bool, default=False
            Ignored. It is part of pydantic's signature.

        Returns
        -------
        Self

        Raises
        ------
        ModelError
            If the copy is invalid.
        """
        # pydantic's implementation would skip validation, and keep stale cached properties.
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.from_dict(fields | dict(update or {}), type(self).__name__.lower())


def parse_json(content: bytes, source: str) -> object:
    """Parse JSON without duplicate keys, or raise a `ModelError` that names `source`."""
    if len(content) > MAX_BYTES:
        raise ModelError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return json.loads(content, object_pairs_hook=_reject_duplicate_keys)
    except RecursionError:
        raise ModelError(f"{source} is nested too deeply") from None
    except ValueError as error:
        raise ModelError(f"{source} is not valid JSON: {error}") from None


def validate_unique(names: Iterable[str], noun: str) -> None:
    """Raise `ValueError` if a name is repeated. `noun` says what the names are."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {noun} {name!r} appears more than once")


def _format_validation_error(details: Mapping[str, Any]) -> str:
    message: str = details["msg"].removeprefix("Value error, ")
    field_path = ".".join(map(str, details["loc"]))
    return f"{field_path}: {message}" if details["loc"] else message


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    validate_unique((key for key, _ in pairs), "key")
    return dict(pairs)


def _dump_json_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
