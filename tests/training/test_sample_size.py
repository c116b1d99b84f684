"""Riley's criteria. The expected sizes are those of pmsampsize 0.1.0, by Whittle and Ensor."""

import pytest

from barocard_training.statistics.sample_size import (
    compute_binary_sizes,
    compute_continuous_sizes,
)


@pytest.mark.parametrize(
    ("parameter_count", "r_squared", "prevalence", "expected"),
    [
        (24, 0.288, 0.174, [623, 662, 221]),
        (30, 0.05, 0.05, [5249, 1770, 73]),
        (8, 0.3, 0.5, [198, 175, 385]),
    ],
)
def test_binary_sizes_match_pmsampsize(parameter_count, r_squared, prevalence, expected):
    sizes = compute_binary_sizes(parameter_count, r_squared, prevalence)
    shrinkage, optimism, overall_risk = expected
    assert sizes["shrinkage"] == shrinkage
    assert sizes["optimism"] == optimism
    assert sizes["overall_risk"] == overall_risk


@pytest.mark.parametrize(
    ("parameter_count", "r_squared", "mean", "deviation", "expected"),
    [
        (25, 0.2, 1.9, 0.6, [918, 401, 259]),
        (9, 0.7, 26.7, 8.7, [50, 55, 243]),
        (40, 0.05, 120, 15, [6627, 761, 274]),
    ],
)
def test_continuous_sizes_match_pmsampsize(parameter_count, r_squared, mean, deviation, expected):
    sizes = compute_continuous_sizes(parameter_count, r_squared, mean, deviation)
    shrinkage, optimism, residual_deviation = expected
    assert sizes["shrinkage"] == shrinkage
    assert sizes["optimism"] == optimism
    assert sizes["residual_deviation"] == residual_deviation
    assert max(sizes.values()) == max(expected)


def test_continuous_sizes_variable_target_needs_precise_mean():
    """By the normal approximation, (1.96 × 5 × √0.5 / 0.1)² = 4802."""
    assert compute_continuous_sizes(5, 0.5, 1, 5)["mean"] == pytest.approx(4802, abs=4)
