"""A model's history: a list of numbered events, from which its versions and aliases are derived."""

import getpass
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from barocard_registry.errors import NotFoundError, RegistryError, RetiredError
from barocard_registry.reference import Reference
from barocard_scoring.models.base import MODEL_FILE, check_format_version
from barocard_scoring.utils.frozen_model import FrozenModel

FORMAT = 2
USER_VARIABLE = "BAROCARD_USER"

Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class RegistryEvent(FrozenModel):
    """One change to a model's versions or aliases. The field names are the stored keys."""

    format: Literal[1, 2]
    action: Literal["publish", "promote", "rollback", "unalias", "retire", "recover"]
    version: int
    """The affected version. For `recover`: the highest number ever used, or 0."""
    time: datetime
    by: str
    """The user name that the writer reported."""
    reason: Annotated[str, Field(max_length=2000)] = ""
    files: dict[str, Checksum] = Field(default={})
    """For `publish`: the SHA-256 of each file."""
    alias: str = ""
    """The alias that the event changes, if any."""
    overrode: tuple[str, ...] = ()
    """The failed checks that a forced promotion overrode."""

    @model_validator(mode="before")
    @classmethod
    def _reject_newer_format(cls, fields: Any) -> Any:
        check_format_version(fields, FORMAT)
        return fields

    @classmethod
    def create(cls, action: str, version: int, **details: Any) -> Self:
        """Create an event with the current time and user. `details` are its other fields."""
        fields = {
            "format": FORMAT,
            "action": action,
            "version": version,
            "time": datetime.now(UTC),
            "by": _get_user_name(),
        }
        return cls.from_dict(fields | details, action)


@dataclass(frozen=True)
class ModelVersion:
    """One immutable version of a model. It prints as `NAME@NUMBER`.

    Attributes
    ----------
    name : str
        The model's name in the registry.
    number : int
        The version number, from 1.
    published : datetime
        The time of publication, in UTC.
    files : mapping of str to str
        The SHA-256 of each file, by file name.
    """

    name: str
    number: int
    published: datetime
    files: Mapping[str, str]

    @property
    def checksum(self) -> str:
        """The SHA-256 of `model.json`, which itself has the SHA-256 of any network."""
        return self.files[MODEL_FILE]

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


@dataclass(frozen=True)
class History:
    """A model's events, and the state that results from them.

    Attributes
    ----------
    name : str
        The model's name in the registry.
    events : tuple of RegistryEvent
        All events, oldest first.
    versions : mapping of int to ModelVersion
        The published versions, by number.
    alias_stacks : mapping of str to sequence of int
        For each alias, a stack of version numbers with the current one last. A promotion pushes
        a number, and a rollback pops one.
    retired : frozenset of int
        The numbers of the retired versions.
    last_version_number : int
        The highest number ever used, including any that were lost before a recovery.
    """

    name: str
    events: tuple[RegistryEvent, ...] = ()
    versions: Mapping[int, ModelVersion] = field(default_factory=dict)
    alias_stacks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    retired: frozenset[int] = frozenset()
    last_version_number: int = 0

    @property
    def aliases(self) -> dict[str, int]:
        """The current version number of each alias."""
        return {alias: stack[-1] for alias, stack in self.alias_stacks.items()}

    @property
    def servable_numbers(self) -> list[int]:
        """The numbers of the versions that are not retired, in increasing order."""
        return [number for number in self.versions if number not in self.retired]

    def apply_events(self, events: Sequence[RegistryEvent]) -> Self:
        """Return the history with `events` appended, or this same object if there are none.

        Raises
        ------
        RegistryError
            If an event is inconsistent with the events before it.
        """
        if not events:
            return self

        versions = dict(self.versions)
        stacks = {alias: list(stack) for alias, stack in self.alias_stacks.items()}
        retired = set(self.retired)
        last_number = self.last_version_number
        for sequence_number, event in enumerate(events, len(self.events) + 1):
            number = event.version
            stack = stacks.get(event.alias, [])
            match event.action:
                case "publish" if number == last_number + 1 and MODEL_FILE in event.files:
                    last_number = number
                    versions[number] = ModelVersion(self.name, number, event.time, event.files)
                case "promote" if number in versions:
                    stacks.setdefault(event.alias, []).append(number)
                case "rollback" if len(stack) > 1 and stack[-2] == number:
                    stack.pop()
                case "unalias" if stack and stack[-1] == number:
                    del stacks[event.alias]
                case "retire" if number in versions:
                    retired.add(number)
                case "recover" if number >= last_number:
                    last_number = number
                case _:
                    raise RegistryError(
                        f"event {sequence_number} of {self.name} contradicts the events before it"
                    )

        all_events = (*self.events, *events)
        return type(self)(self.name, all_events, versions, stacks, frozenset(retired), last_number)

    def compute_digest(self, event_count: int | None = None) -> str:
        """Return the SHA-256 of the first `event_count` events, or of all events."""
        digest = sha256()
        for event in self.events[:event_count]:
            digest.update(event.model_dump_json(exclude_defaults=True).encode())
        return digest.hexdigest()

    def check_not_retired(self, version: ModelVersion) -> None:
        """Raise RetiredError if `version` is retired."""
        if version.number in self.retired:
            raise RetiredError(f"{version} is retired: use another version")

    def check_has_versions(self) -> None:
        """Raise NotFoundError if nothing is published under this name."""
        if not self.versions:
            raise NotFoundError(f"the registry has no model named {self.name}")

    def resolve(self, reference: Reference) -> ModelVersion:
        """Return the version that `reference` points to.

        Raises
        ------
        NotFoundError
            If the model, the alias or the version number does not exist.
        """
        self.check_has_versions()
        newest = max(self.versions)

        requested = reference.version
        if isinstance(requested, int):
            if requested not in self.versions:
                raise NotFoundError(
                    f"{self.name} has no version {requested}: its newest is {newest}"
                )
            return self.versions[requested]

        if requested not in self.alias_stacks:
            raise NotFoundError(
                f"{self.name} has no {requested} version: promote one, or request a version by "
                f"number, such as {self.name}@{newest}"
            )
        return self.versions[self.alias_stacks[requested][-1]]

    def get_aliases(self, version: ModelVersion) -> list[str]:
        """Return the aliases that point to `version`, in alphabetical order."""
        return sorted(alias for alias, number in self.aliases.items() if number == version.number)

    def find_version(self, files: Mapping[str, str]) -> ModelVersion | None:
        """Return the version whose files have these checksums, if there is one."""
        return next((version for version in self.versions.values() if version.files == files), None)


def _get_user_name() -> str:
    try:
        return os.environ.get(USER_VARIABLE) or getpass.getuser()
    except KeyError, OSError:  # a container's user may have no passwd entry
        return "unknown"
