"""Statistics and likelihoods of censored and ordered outcomes, against peers and brute force."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.miscmodels.ordinal_model import OrderedModel

from barocard_training.statistics.censoring import EventTimes
from barocard_training.statistics.concordance import OrdinalConcordance, SurvivalConcordance
from barocard_training.statistics.proportional_hazards import ProportionalHazards
from barocard_training.statistics.proportional_odds import ProportionalOdds
from support.survival_peer import run_survival_peer


def make_sample(row_count, seed, competing=True):
    """Return two synthetic features, and event times with many ties."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    latent_times = rng.exponential([12, 8, 10 if competing else 1e9], (row_count, 3))
    latent_times[:, 1] /= np.exp(X @ [0.8, -0.4])
    return X, EventTimes(latent_times.argmin(axis=1) * 1.0, np.ceil(latent_times.min(axis=1)))


def compute_uncensored_fraction(event_times, time):
    statuses, times = event_times
    fraction = 1.0
    for earlier in np.unique(times[times < time]):
        censored_count = np.sum((times == earlier) & (statuses == 0))
        fraction *= 1 - censored_count / (censored_count + np.sum(times > earlier))
    return fraction


def average_pairs(scores, pair_weights):
    return np.average((np.sign(scores[:, None] - scores) + 1) / 2, weights=pair_weights)


@pytest.mark.slow
def test_incidence_equals_aalen_johansen_estimate():
    _, event_times = make_sample(300, 0)
    horizons = np.array([1.0, 2.5, 7.0])

    expected = run_survival_peer("estimate_incidence", **event_times._asdict(), horizons=horizons)

    assert event_times.estimate_incidence(horizons) == pytest.approx(expected)
    prevalences = [event_times.weigh_events(horizon).prevalence for horizon in horizons]
    assert prevalences == pytest.approx(expected)


def test_row_censored_on_horizon_is_free_of_event():
    event_times = EventTimes(np.array([1.0, 0, 0, 0]), np.array([2.0, 5, 5, 5]))

    assert event_times.weigh_events(5).prevalence == 0.25


def test_incidence_after_last_censoring_is_undefined():
    event_times = EventTimes(np.array([1.0, 0]), np.array([2.0, 5]))

    assert np.isnan(event_times.estimate_incidence(np.array([6.0]))).all()
    assert np.isnan(event_times.weigh_events(6).cases).all()


@pytest.mark.parametrize(("seed", "horizon"), list(product(range(4), [None, 4])))
def test_survival_concordance_equals_sum_over_pairs(seed, horizon):
    X, event_times = make_sample(50, seed)
    statuses, times = event_times
    scores = (X[:, 0] * 3).round()
    weights = np.random.default_rng(seed).integers(3, size=50) * 1.0

    pair_weights = np.zeros((50, 50))
    for case, other in product(np.flatnonzero(statuses == 1), range(50)):
        factors = [1.0, 1.0]
        if horizon:
            end_times = times[case], min(times[case], times[other])
            factors = [1 / compute_uncensored_fraction(event_times, time) for time in end_times]
        is_later = (times[other], statuses[other] != 1) > (times[case], False)
        if (is_later or statuses[other] == 2) and times[case] <= (horizon or np.inf):
            pair_weights[case, other] = weights[case] * weights[other] * np.prod(factors)

    actual = SurvivalConcordance(scores, event_times).compute(weights[:, None], horizon)
    assert actual == pytest.approx([average_pairs(scores, pair_weights)])


@pytest.mark.parametrize("seed", range(4))
def test_ordinal_concordance_equals_sum_over_pairs(seed):
    rng = np.random.default_rng(seed)
    classes, weights = rng.integers(4, size=(2, 60)) * 1.0
    scores = classes + rng.integers(3**seed * 2, size=60)

    pair_weights = np.outer(weights, weights) * (classes[:, None] > classes)

    actual = OrdinalConcordance(scores, classes).compute(weights[:, None])
    assert actual == pytest.approx([average_pairs(scores, pair_weights)])


def test_cox_fit_equals_statsmodels():
    X, event_times = make_sample(300, 1, competing=False)
    expected = PHReg(event_times.times, X, event_times.statuses, ties="efron").fit()

    fit = ProportionalHazards(event_times, []).fit(X, 0)

    assert fit.coefficients == pytest.approx(expected.params, abs=1e-4)
    assert np.linalg.inv(fit.hessian) == pytest.approx(expected.cov_params(), rel=1e-3)


def test_fine_gray_fit_minimizes_its_definition():
    X, event_times = make_sample(120, 2)
    statuses, times = event_times
    uncensored = np.array([compute_uncensored_fraction(event_times, time) for time in times])

    def compute_objective(beta):
        ratios, objective = np.exp(X @ beta), 9 * np.mean(statuses == 1) * beta @ beta / 2
        for time in np.unique(times[statuses == 1]):
            tied = np.flatnonzero((times == time) & (statuses == 1))
            weights = np.where(times >= time, 1, (statuses == 2) * uncensored[tied[0]] / uncensored)
            for rank, row in enumerate(tied):
                denominator = weights @ ratios - rank / len(tied) * ratios[tied].sum()
                objective += np.log(denominator / ratios[row])
        return objective

    fit = ProportionalHazards(event_times, []).fit(X, 9)

    assert fit.coefficients == pytest.approx(minimize(compute_objective, [0, 0]).x, abs=1e-3)


def test_proportional_odds_fit_equals_statsmodels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = np.digitize(X @ [1.5, -0.5] + rng.logistic(size=400), [-2, 0, 0.3])
    model = OrderedModel(y, X, distr="logit")
    expected = model.fit(method="newton", disp=False)

    fit = ProportionalOdds(y * 1.0, 4).fit(X, 0)

    boundaries = -model.transform_threshold_params(expected.params)[1:-1]
    assert fit.coefficients == pytest.approx([*boundaries, *expected.params[:2]], abs=1e-3)
    covariances = np.linalg.inv(fit.hessian)[3:, 3:]
    assert covariances == pytest.approx(expected.cov_params()[:2, :2], rel=1e-2)
