"""How the shadow version's predictions differ from production's. Only sums are kept."""

from functools import cache
from itertools import product

import numpy as np

from barocard_scoring.schema.parsing import FloatArray
from barocard_service.monitoring import metrics
from barocard_service.monitoring.buffered_counters import BufferedCounters, Series

_FLAG_LABELS = "false", "true", "null"


def record_differences(
    labels: tuple[str, str, str], client_name: str, values: FloatArray, flags: FloatArray
) -> None:
    """Count records that both versions scored.

    `labels` are the model, production's version and the shadow version. `values` and `flags` have
    the shape (2, records), with production first and NaN for null.
    """
    differences = values[1] - values[0]
    increments = [len(differences), np.isfinite(differences).sum()]
    increments += [differences[differences > 0].sum(), -differences[differences < 0].sum()]

    flag_count = len(_FLAG_LABELS)
    flag_indices = np.nan_to_num(flags, nan=_FLAG_LABELS.index("null")).astype(int)
    production_flags, shadow_flags = flag_indices
    pair_counts = np.bincount(production_flags * flag_count + shadow_flags, minlength=flag_count**2)

    counters = _get_counters(labels)
    counters.add(client_name, [*increments, *pair_counts])
    counters.flush()


@cache
def _get_counters(labels: tuple[str, str, str]) -> BufferedCounters:
    flag_pairs = product(_FLAG_LABELS, repeat=2)
    series = [
        Series(metrics.SHADOW_RECORDS, labels),
        Series(metrics.SHADOW_COMPARED, labels),
        *(Series(metrics.SHADOW_DIFFERENCE, (*labels, side)) for side in ("higher", "lower")),
        *(Series(metrics.SHADOW_FLAGS, (*labels, *pair)) for pair in flag_pairs),
    ]
    return BufferedCounters(series)
