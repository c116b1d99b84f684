"""Publish, promote, roll back, retire and load versions of models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from barocard_registry.bundled import is_bundled_reference, load_bundled_model
from barocard_registry.checkpoints import LostEvents
from barocard_registry.default_registry import get_default_location, seed_bundled_cards
from barocard_registry.diff import ModelDiff, differ
from barocard_registry.errors import PromotionError, RegistryError, StoreError
from barocard_registry.event_log import EventLog
from barocard_registry.history import History, ModelVersion, RegistryEvent
from barocard_registry.model_files import download_model, upload_model
from barocard_registry.object_store import ObjectStore
from barocard_registry.promotion_checks import PromotionCheck, find_breaking_changes
from barocard_registry.reference import CANDIDATE, PRODUCTION, Reference, check_alias, check_name
from barocard_scoring.errors import BarocardError
from barocard_scoring.models.base import Model
from barocard_scoring.models.loading import AnyModel, read_model

if TYPE_CHECKING:
    import pandas as pd

REGISTRY_VARIABLE = "BAROCARD_REGISTRY"


class Registry:
    """Numbered, immutable versions of models, and the aliases that point to them.

    Any number of processes may write concurrently.

    Parameters
    ----------
    location : str or Path, optional
        A directory or `s3://BUCKET/PREFIX`. The default is `BAROCARD_REGISTRY`, or else a
        directory in the user's data directory that has the bundled cards in production.

    Attributes
    ----------
    location : str
        The absolute path or the URL.
    is_remote : bool
        Whether the registry is in S3.

    Examples
    --------
    >>> from tempfile import mkdtemp
    >>> from barocard import Registry, load
    >>> registry = Registry(mkdtemp())
    >>> print(registry.promote(registry.publish(load("mpap"), "ph")))
    ph@1
    """

    def __init__(self, location: str | Path | None = None) -> None:
        location = location or os.environ.get(REGISTRY_VARIABLE)
        self._store = ObjectStore(location or get_default_location())
        self._log = EventLog(self._store)
        self.location = self._store.location
        self.is_remote = self._store.is_remote
        if not location:
            seed_bundled_cards(self._store, self._log)

    def publish(self, model: Model | str | Path, name: str, *, reason: str = "") -> ModelVersion:
        """Store a model as the next version of `name`. No alias changes.

        Parameters
        ----------
        model : Card, ImageModel, str or Path
            A model, the path of its directory, or `bundled:NAME`.
        name : str
            Up to 63 lower-case letters, digits, "-" and "_".
        reason : str, optional
            A note for the history.

        Returns
        -------
        ModelVersion
            The new version, or the existing one if `name` already has an identical model.
        """
        check_name(name)
        if not isinstance(model, Model):
            is_bundled = is_bundled_reference(model)
            model = load_bundled_model(str(model)) if is_bundled else read_model(model)
        files = upload_model(self._store, name, model)

        def build_event(history: History) -> RegistryEvent | None:
            if history.find_version(files):
                return None
            number = history.last_version_number + 1
            return RegistryEvent.create("publish", number, files=files, reason=reason)

        version = self._log.append(name, build_event).find_version(files)
        assert version
        return version

    def promote(
        self,
        reference: str | ModelVersion,
        alias: str = PRODUCTION,
        *,
        checks: Sequence[PromotionCheck] = (),
        reason: str = "",
        force: bool = False,
    ) -> ModelVersion:
        """Point an alias to a version, if the version passes the promotion checks.

        Parameters
        ----------
        reference : str or ModelVersion
            The version to promote: `NAME@NUMBER` or `NAME@ALIAS`.
        alias : str, default="production"
            The alias to set.
        checks : sequence of PromotionCheck
            The checks to run besides compatibility. They also apply to a candidate.
        reason : str, optional
            A note for the history. Required with `force`.
        force : bool, default=False
            Promote even if checks fail. The history records the failed checks.

        Returns
        -------
        ModelVersion
            The promoted version.

        Raises
        ------
        PromotionError
            If a check fails, and `force` is false.
        RetiredError
            If the version is retired, even with `force`.
        """
        check_alias(alias)
        if force:
            _check_reason(reason, "a forced promotion")

        version = self._resolve_explicit_version(reference)
        model = self.load(version)
        model.warm_up()

        def build_event(history: History) -> RegistryEvent | None:
            _check_version_unchanged(history, version)
            history.check_not_retired(version)
            aliases = history.aliases
            if aliases.get(alias) == version.number:
                return None

            # A candidate or a new alias has no clients, so it need only perform like production.
            has_clients = alias in aliases and alias != CANDIDATE
            current_number = aliases.get(alias if has_clients else PRODUCTION)
            current_version = history.versions[current_number] if current_number else None
            failed_checks = self._run_checks(current_version, model, has_clients, checks)
            if failed_checks and not force:
                raise PromotionError(str(version), str(current_version), failed_checks)
            return RegistryEvent.create(
                "promote", version.number, alias=alias, reason=reason, overrode=failed_checks
            )

        self._log.append(version.name, build_event)
        return version

    def rollback(self, name: str, alias: str = PRODUCTION, *, reason: str = "") -> ModelVersion:
        """Undo the last promotion of an alias. A second rollback undoes the one before it.

        Parameters
        ----------
        name : str
            The model's name, without a version.
        alias : str, default="production"
            The alias to roll back.
        reason : str, optional
            A note for the history.

        Returns
        -------
        ModelVersion
            The version that the alias now points to.

        Raises
        ------
        RegistryError
            If there is no earlier version, or it is retired or corrupt.
        """
        current_version = self._resolve_alias(name, alias)

        def build_event(history: History) -> RegistryEvent:
            _check_alias_unchanged(history, alias, current_version)
            stack = history.alias_stacks[alias]
            if len(stack) == 1:
                raise RegistryError(f"{name} has no earlier {alias} version to roll back to")

            previous_version = history.versions[stack[-2]]
            history.check_not_retired(previous_version)
            try:
                self.load(previous_version)
            except RegistryError as error:
                raise type(error)(f"{error}. Or promote another version") from None
            return RegistryEvent.create(
                "rollback", previous_version.number, alias=alias, reason=reason
            )

        return self._log.append(name, build_event).resolve(Reference(name, alias))

    def unalias(self, name: str, alias: str, *, reason: str = "") -> ModelVersion:
        """Remove an alias, with its record of earlier versions to roll back to.

        Parameters
        ----------
        name : str
            The model's name, without a version.
        alias : str
            The alias to remove. Without "production", `name` alone no longer resolves.
        reason : str, optional
            A note for the history.

        Returns
        -------
        ModelVersion
            The version that the alias pointed to.
        """
        version = self._resolve_alias(name, alias)

        def build_event(history: History) -> RegistryEvent:
            _check_alias_unchanged(history, alias, version)
            return RegistryEvent.create("unalias", version.number, alias=alias, reason=reason)

        self._log.append(name, build_event)
        return version

    def retire(self, reference: str | ModelVersion, *, reason: str) -> ModelVersion:
        """Withdraw a version permanently.

        It can no longer be promoted, rolled back to or served. `load` still reads it.

        Parameters
        ----------
        reference : str or ModelVersion
            The version to retire: `NAME@NUMBER`.
        reason : str
            A note for the history.

        Returns
        -------
        ModelVersion
            The retired version.

        Raises
        ------
        RegistryError
            If an alias points to the version.
        """
        _check_reason(reason, "retiring a version")
        version = self._resolve_explicit_version(reference)

        def build_event(history: History) -> RegistryEvent | None:
            _check_version_unchanged(history, version)
            if version.number in history.retired:
                return None
            if aliases := history.get_aliases(version):
                raise RegistryError(
                    f"{version} cannot be retired while it is {' and '.join(aliases)}: "
                    "promote another version, roll back, or run barocard unalias"
                )
            return RegistryEvent.create("retire", version.number, reason=reason)

        self._log.append(version.name, build_event)
        return version

    def find_lost_events(self, name: str) -> LostEvents:
        """List what a history that has shrunk or forked has lost. Call it before `recover`.

        Parameters
        ----------
        name : str
            The model's name, without a version.

        Returns
        -------
        LostEvents
            The events that only a checkpoint still holds.
        """
        return self._log.find_lost_events(name)

    def recover(self, name: str, *, reason: str) -> History:
        """Accept a history that has shrunk or forked, as after restoring a backup.

        Servers then follow it. Version numbers that are known to have been used are not reused.

        Parameters
        ----------
        name : str
            The model's name, without a version.
        reason : str
            A note for the history.

        Returns
        -------
        History
            The accepted history.
        """
        _check_reason(reason, "a recovery")
        return self._log.recover(name, reason)

    def diff(
        self, old: str | ModelVersion, new: str | ModelVersion, table: pd.DataFrame | None = None
    ) -> ModelDiff:
        """Compare two versions.

        Parameters
        ----------
        old, new : str or ModelVersion
            References to the versions, as for `load`.
        table : DataFrame, optional
            Records to score with both versions, to count the flags that change.

        Returns
        -------
        ModelDiff
        """
        return differ(self.load(old), self.load(new), table)

    def resolve(self, reference: str | ModelVersion) -> ModelVersion:
        """Find the version that a reference currently points to.

        Parameters
        ----------
        reference : str or ModelVersion
            `NAME` for the production version, `NAME@NUMBER` or `NAME@ALIAS`.

        Returns
        -------
        ModelVersion

        Raises
        ------
        NotFoundError
            If the model, the alias or the version number does not exist.
        """
        if isinstance(reference, ModelVersion):
            return reference
        parsed = Reference.parse(reference)
        return self.history(parsed.name).resolve(parsed)

    def load(self, reference: str | ModelVersion) -> AnyModel:
        """Load a version, and verify the checksums of its files.

        Parameters
        ----------
        reference : str or ModelVersion
            `NAME` for the production version, `NAME@NUMBER`, `NAME@ALIAS` or `bundled:NAME`.

        Returns
        -------
        Card or ImageModel

        Raises
        ------
        RegistryError
            If the version does not exist, or is corrupt.
        """
        if is_bundled_reference(reference):
            return load_bundled_model(str(reference))
        return download_model(self._store, self.resolve(reference))

    def names(self) -> list[str]:
        """List the registry's models.

        Returns
        -------
        list of str
            The names, in alphabetical order.
        """
        return self._log.list_names()

    def read_change_token(self) -> object:
        """Read a value that changes after each write, without reading any model's history.

        Returns
        -------
        object
            A hint only. It may miss a restore, or a writer that was killed.
        """
        return self._log.read_change_token()

    def history(self, name: str) -> History:
        """Read a model's events, versions and aliases. Repeated calls fetch only new events.

        Parameters
        ----------
        name : str
            The model's name, without a version.

        Returns
        -------
        History
            An empty history if nothing is published under `name`.

        Raises
        ------
        HistoryConflictError
            If the history has shrunk or forked. See `recover`.
        """
        return self._log.read_history(name)

    def _resolve_explicit_version(self, reference: str | ModelVersion) -> ModelVersion:
        if is_bundled_reference(reference):
            raise RegistryError(f"{reference} is not a version of this registry: publish it first")
        if "@" not in str(reference):
            raise RegistryError(f"name the version, such as {reference}@1")
        return self.resolve(reference)

    def _resolve_alias(self, name: str, alias: str) -> ModelVersion:
        if "@" in name:
            raise RegistryError(f"name must not include a version, got {name!r}")
        check_alias(alias)
        return self.resolve(f"{name}@{alias}")

    def _run_checks(
        self,
        current_version: ModelVersion | None,
        new: Model,
        has_clients: bool,
        checks: Sequence[PromotionCheck],
    ) -> list[str]:
        """Return the promotion checks that `new` fails against `current_version`."""
        if not has_clients and not checks:
            return []

        try:
            # Without a current version, comparing `new` with itself still tests a check's input.
            old = self.load(current_version) if current_version else new
        except StoreError:
            raise
        except BarocardError:
            return [f"{current_version} cannot be loaded, so the two cannot be compared"]

        if has_clients:
            checks = [find_breaking_changes, *checks]
        return [failure for check in checks for failure in check(old, new)]


def _check_reason(reason: str, operation: str) -> None:
    if not reason.strip():
        raise RegistryError(f"{operation} needs a reason, which the history records")


def _check_version_unchanged(history: History, version: ModelVersion) -> None:
    """Reject a ModelVersion from another registry, or from before a recovery."""
    if history.resolve(Reference(version.name, version.number)).files != version.files:
        raise RegistryError(f"{version} is a different model in this registry")


def _check_alias_unchanged(history: History, alias: str, expected: ModelVersion) -> None:
    if history.aliases.get(alias) != expected.number:
        raise RegistryError(
            f"another writer has just changed {history.name}@{alias}: check the history, then retry"
        )
