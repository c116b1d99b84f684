"""The public registry, whose promotions can also compare performance on a table."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from barocard_registry import registry
from barocard_registry.history import ModelVersion
from barocard_registry.promotion_checks import PromotionCheck
from barocard_registry.reference import PRODUCTION

if TYPE_CHECKING:
    import pandas as pd


class Registry(registry.Registry):
    __doc__ = registry.Registry.__doc__

    def promote(
        self,
        reference: str | ModelVersion,
        alias: str = PRODUCTION,
        *,
        table: pd.DataFrame | None = None,
        group: str | Literal[False] | None = None,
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
        table : DataFrame, optional
            Records with target values. A version that is significantly worse on them is rejected.
        group : str or False, optional
            The column of `table` that identifies patients, as in `evaluate`.
        checks : sequence of callable
            Further checks. Each takes the current and the new model, and describes its failures.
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
        if table is not None:
            # Imported here because it needs pandas and SciPy, which serving does not install.
            from barocard_training.evaluation.promotion import find_performance_regressions

            checks = [*checks, partial(find_performance_regressions, table=table, group=group)]
        return super().promote(reference, alias, checks=checks, reason=reason, force=force)
