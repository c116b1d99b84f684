"""Summarize how performance differs between sites that were each left out of training."""

from collections.abc import Mapping, Sequence

import pandas as pd
from scipy.special import ndtri

from barocard_training.statistics.significance import Z_95, pool_random_effects

type SiteFigures = Mapping[str, pd.DataFrame]
"""Each site's metrics, with their intervals."""


def compute_heterogeneity(sites: SiteFigures, names: Sequence[str]) -> pd.DataFrame:
    """Return `pool_random_effects` of each metric of `names` that at least two sites define."""
    pooled = {}
    for name in names:
        estimates = _get_site_estimates(sites, name)
        if len(estimates) >= 2:
            pooled[name] = pool_random_effects(*estimates.to_numpy().T)
    columns = ["value", "low", "high", "tau", "i_squared"]
    return pd.DataFrame(list(pooled.values()), index=list(pooled), columns=columns)


def find_shifted_sites(sites: SiteFigures, row_counts: Mapping[str, int], name: str) -> list[str]:
    """Return the sites whose intercept `name` differs from the median site's, at 5% over all.

    The reference is the median, not zero: a shifted site also biases the cards that were trained
    on it, and so moves every other site's intercept the opposite way.
    """
    estimates = _get_site_estimates(sites, name)
    if len(estimates) < 2:
        return []
    row_fractions = pd.Series(row_counts) / sum(row_counts.values())
    # Leaving a site out moves the card away from it, which enlarges its deviation by this factor.
    inflation = 1 / (1 - row_fractions[estimates.index])
    deviations = abs(estimates["value"] - estimates["value"].median())
    z_scores = deviations / (inflation * estimates["standard_error"])
    return list(estimates.index[z_scores > ndtri(1 - 0.025 / len(estimates))])


def _get_site_estimates(sites: SiteFigures, name: str) -> pd.DataFrame:
    """Return the `value` and `standard_error` of a metric at each site that defines both."""
    rows = pd.concat({site: figures.reindex([name]) for site, figures in sites.items()}).droplevel(
        1
    )
    standard_errors = (rows["high"] - rows["low"]) / (2 * Z_95)
    estimates = pd.DataFrame({"value": rows["value"], "standard_error": standard_errors})
    return estimates[standard_errors > 0].dropna()
