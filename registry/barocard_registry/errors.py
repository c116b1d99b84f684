"""The errors of the registry."""

from barocard_scoring.errors import BarocardError


class RegistryError(BarocardError):
    """The registry cannot be read or written, or its content is corrupt."""


class StoreError(RegistryError):
    """The directory or bucket is unreachable."""


class PromotionError(RegistryError):
    """A promotion is rejected. The arguments are the version, the current one and failed checks."""

    def __str__(self) -> str:
        version, current_version, failed_checks = self.args
        return (
            f"{version} cannot replace {current_version}: {'; '.join(failed_checks)}. "
            "To override these checks, give `force` and a `reason`"
        )


class NotFoundError(RegistryError):
    """The registry has no such model, version or alias."""


class HistoryConflictError(RegistryError):
    """A model's history has lost or changed events that it is known to have had."""


class RetiredError(RegistryError):
    """The version is retired, so it cannot be promoted, rolled back to or served."""
