"""The minimum sample size for developing a prediction model, by Riley's criteria.

Riley et al. (2019), "Minimum sample size for developing a multivariable prediction model",
Statistics in Medicine 38: part I for a continuous outcome, and part II for a binary one.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, log, sqrt

from scipy.special import stdtrit

from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray

MIN_SHRINKAGE = 0.9
MAX_R_SQUARED_OPTIMISM = 0.05
MAX_RISK_MARGIN = 0.05
MAX_RELATIVE_MEAN_MARGIN = 0.1
RESIDUAL_DEGREES_OF_FREEDOM = 234  # these estimate the residual deviation within 10%

# As fractions of the largest possible R². The default is the authors' advice where none is known.
MIN_USABLE_R_SQUARED = 0.01
MAX_USABLE_R_SQUARED = 0.99
DEFAULT_R_SQUARED = 0.15


@dataclass(frozen=True)
class SampleSize:
    """The number of patients that Riley's criteria require.

    Attributes
    ----------
    criteria : dict of str to int
        The minimum for each criterion.
    available : int
        The number of patients in the table.
    parameter_count : int
        One for each numeric candidate feature, and one fewer than its levels for each category.
    r_squared : float
        The anticipated R², which is Cox and Snell's for a binary outcome.
    is_r_squared_assumed : bool
        Whether the nested R² was too small to use, so that 15% of its maximum was assumed.
    """

    criteria: dict[str, int]
    available: int
    parameter_count: int
    r_squared: float
    is_r_squared_assumed: bool

    @property
    def required(self) -> int:
        """The number of patients that meets every criterion."""
        return max(self.criteria.values())


def estimate_continuous_size(
    candidates: Sequence[Feature], patient_count: int, r_squared: float, y: FloatArray
) -> SampleSize:
    """Apply the criteria for the numbers `y`, given the anticipated R²."""
    parameter_count = _count_parameters(candidates)
    r_squared, is_assumed = _limit_r_squared(r_squared, 1.0)
    # A relative margin has no meaning for a target that takes both signs.
    mean = abs(y.mean()) if y.min() * y.max() >= 0 else 0
    criteria = compute_continuous_sizes(parameter_count, r_squared, mean, y.std(ddof=1))
    return SampleSize(criteria, patient_count, parameter_count, r_squared, is_assumed)


def estimate_binary_size(
    candidates: Sequence[Feature], patient_count: int, r_squared: float, prevalence: float
) -> SampleSize:
    """Apply the criteria for a binary outcome, given the anticipated Cox-Snell R²."""
    parameter_count = _count_parameters(candidates)
    r_squared, is_assumed = _limit_r_squared(r_squared, _compute_max_cox_snell(prevalence))
    criteria = compute_binary_sizes(parameter_count, r_squared, prevalence)
    return SampleSize(criteria, patient_count, parameter_count, r_squared, is_assumed)


def _count_parameters(candidates: Sequence[Feature]) -> int:
    return sum(max(1, len(feature.levels) - 1) for feature in candidates)


def _limit_r_squared(r_squared: float, maximum: float) -> tuple[float, bool]:
    """Return an R² that the criteria can use, and whether it is the default."""
    if r_squared >= MIN_USABLE_R_SQUARED * maximum:
        return float(min(r_squared, MAX_USABLE_R_SQUARED * maximum)), False
    return DEFAULT_R_SQUARED * maximum, True


def compute_binary_sizes(
    parameter_count: int, r_squared: float, prevalence: float
) -> dict[str, int]:
    """Return the minimum size for each criterion, given the anticipated Cox-Snell R²."""

    def compute_size(shrinkage: float) -> int:
        return ceil(parameter_count / ((shrinkage - 1) * log(1 - r_squared / shrinkage)))

    max_optimism = MAX_R_SQUARED_OPTIMISM * _compute_max_cox_snell(prevalence)
    return {
        "shrinkage": compute_size(MIN_SHRINKAGE),
        "optimism": compute_size(r_squared / (r_squared + max_optimism)),
        "overall_risk": ceil((1.96 / MAX_RISK_MARGIN) ** 2 * prevalence * (1 - prevalence)),
    }


def compute_continuous_sizes(
    parameter_count: int, r_squared: float, mean: float, standard_deviation: float
) -> dict[str, int]:
    """Return the minimum size for each criterion. A `mean` of 0 omits that criterion."""

    def has_small_shrinkage(size: int) -> bool:
        residual_degrees = size - parameter_count - 1
        apparent_r_squared = (r_squared * residual_degrees + parameter_count) / (size - 1)
        likelihood_ratio = -size * log(1 - apparent_r_squared)
        return 1 - (parameter_count - 2) / likelihood_ratio >= MIN_SHRINKAGE

    def has_precise_mean(size: int) -> bool:
        standard_error = standard_deviation * sqrt((1 - r_squared) / size)
        margin = stdtrit(size - parameter_count - 1, 0.975) * standard_error
        return bool(margin <= MAX_RELATIVE_MEAN_MARGIN * mean)

    optimism_size = 1 + parameter_count * (1 - r_squared) / MAX_R_SQUARED_OPTIMISM
    sizes = {
        "shrinkage": _find_smallest_size(has_small_shrinkage, parameter_count + 2),
        "optimism": ceil(round(optimism_size, 9)),
        "residual_deviation": RESIDUAL_DEGREES_OF_FREEDOM + parameter_count,
    }
    if mean:
        sizes["mean"] = _find_smallest_size(has_precise_mean, parameter_count + 2)
    return sizes


def _find_smallest_size(is_sufficient: Callable[[int], bool], min_size: int) -> int:
    return min_size + bisect_left(range(min_size, 10**12), True, key=is_sufficient)


def _compute_max_cox_snell(prevalence: float) -> float:
    null_likelihood = prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)
    return float(1 - null_likelihood**2)
