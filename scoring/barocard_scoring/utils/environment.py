"""Settings from environment variables. Each group of them is a subclass of one base."""

import os
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from barocard_scoring.errors import BarocardError
from barocard_scoring.settings import DEFAULT_THREAD_COUNT

MAX_THREAD_COUNT = 1024

Device = Literal["cpu", "cuda"]
PositiveCount = Annotated[int, Field(gt=0, description="a number above 0, without a fraction")]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Secret = Annotated[str, Field(repr=False)]


class EnvironmentSettings(BaseModel):
    """Each field is read from the variable `BAROCARD_<FIELD>`, or from its alias.

    A field's description, if it has one, states its valid values in an error.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True, defer_build=True)

    @classmethod
    def get_variable(cls, field_name: str) -> str:
        """Return the name of the variable that sets a field."""
        return cls.model_fields[field_name].alias or f"BAROCARD_{field_name.upper()}"

    @classmethod
    def load(cls) -> Self:
        """Read the environment, in which a blank variable counts as unset.

        Raises
        ------
        BarocardError
            For the first invalid variable. It quotes the value, unless the field has `repr=False`.
        """
        texts = {name: os.getenv(cls.get_variable(name), "").strip() for name in cls.model_fields}
        try:
            return cls.model_validate({name: text for name, text in texts.items() if text})
        except ValidationError as error:
            issue = error.errors()[0]
        name = str(issue["loc"][0])
        field = cls.model_fields[name]
        constraint = field.description or issue["msg"].rpartition("should be ")[2]
        value = f", got {texts[name]!r}" if field.repr else ""
        raise BarocardError(f"{cls.get_variable(name)} must be {constraint}{value}")


class RuntimeSettings(EnvironmentSettings):
    """Where and how networks run."""

    device: Annotated[Device, BeforeValidator(str.lower), Field(description="cpu or cuda")] = "cpu"
    threads: Annotated[
        int, Field(ge=0, le=MAX_THREAD_COUNT, description=f"an integer in [0, {MAX_THREAD_COUNT}]")
    ] = DEFAULT_THREAD_COUNT
    """ONNX Runtime's intra-op thread count. With 0, ONNX Runtime chooses it."""
