"""References to versions: `mpap`, `mpap@3` or `mpap@candidate`."""

import re
from typing import NamedTuple, Self

from barocard_registry.errors import NotFoundError, RegistryError

PRODUCTION = "production"
CANDIDATE = "candidate"
SHADOW = "shadow"

# Lower case only, so that two names never share a directory on a case-insensitive file system.
NAME_PATTERN = "[a-z0-9][a-z0-9_-]{0,62}"
ALIAS_PATTERN = "[a-z][a-z0-9_-]{0,62}"
_REFERENCE_PATTERN = re.compile(
    rf"(?P<name>{NAME_PATTERN})(@((?P<number>[0-9]{{1,9}})|(?P<alias>{ALIAS_PATTERN})))?"
)


class Reference(NamedTuple):
    """A model's name, with a version number or an alias."""

    name: str
    version: int | str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `NAME`, `NAME@NUMBER` or `NAME@ALIAS`. The alias defaults to production.

        Raises
        ------
        NotFoundError
            If `text` is malformed. The message omits `text`, which may come from a request path.
        """
        match = _REFERENCE_PATTERN.fullmatch(text)
        if not match:
            raise NotFoundError("a model is named NAME, NAME@NUMBER or NAME@ALIAS, in lower case")
        if match["number"]:
            return cls(match["name"], int(match["number"]))
        return cls(match["name"], match["alias"] or PRODUCTION)

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


def check_name(name: str) -> None:
    """Raise RegistryError unless `name` is a valid model name."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise RegistryError(
            "name must be 1 to 63 lower-case letters, digits, '-' and '_', "
            f"starting with a letter or digit, got {name!r}"
        )


def check_alias(alias: str) -> None:
    """Raise RegistryError unless `alias` is a valid alias."""
    if not re.fullmatch(ALIAS_PATTERN, alias):
        raise RegistryError(
            "alias must be 1 to 63 lower-case letters, digits, '-' and '_', "
            f"starting with a letter, got {alias!r}"
        )
