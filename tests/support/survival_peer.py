"""Figures from scikit-survival, which needs an older pandas and so has its own environment.

As a script, this reads a job and its arguments as JSON, and prints the result.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

PEER_PYTHON = Path(__file__).parents[2] / ".peers/survival/bin/python"


def run_survival_peer(job, **arguments):
    """Run a function of this file in the peer's environment."""
    from support.cli import skip_or_fail

    if not PEER_PYTHON.exists():
        skip_or_fail("scikit-survival (make .peers/survival/installed)")
    request = json.dumps([job, arguments], default=np.ndarray.tolist)
    command = [PEER_PYTHON, "-P", __file__]
    return json.loads(subprocess.check_output(command, input=request, encoding="utf-8"))


def measure_risks(statuses, times, scores, risks, is_flagged, horizon):
    from sksurv import metrics
    from sksurv.nonparametric import kaplan_meier_estimator
    from sksurv.util import Surv

    is_event = statuses == 1
    y = Surv.from_arrays(is_event, times)

    def estimate_risk(mask):
        event_times, survival = kaplan_meier_estimator(is_event[mask], times[mask])
        return 1 - survival[event_times <= horizon][-1]

    def compute_auc(values):
        return metrics.cumulative_dynamic_auc(y, y, values, [horizon])[0][0]

    return {
        "concordance": metrics.concordance_index_censored(is_event, times, scores)[0],
        "uno_concordance": metrics.concordance_index_ipcw(y, y, scores, tau=horizon)[0],
        "auc": compute_auc(scores),
        "balanced_accuracy": compute_auc(is_flagged * 1.0),
        "brier": metrics.brier_score(y, y, 1 - risks, [horizon])[1][0],
        "prevalence": estimate_risk(times >= 0),
        "ppv": estimate_risk(is_flagged),
    }


def estimate_incidence(statuses, times, horizons):
    from sksurv.nonparametric import cumulative_incidence_competing_risks

    event_times, incidences = cumulative_incidence_competing_risks(statuses.astype(int), times)
    return incidences[1, event_times.searchsorted(horizons, "right") - 1]


if __name__ == "__main__":
    job, arguments = json.load(sys.stdin)
    result = globals()[job](**{name: np.array(value)[()] for name, value in arguments.items()})
    print(json.dumps(result, default=np.ndarray.tolist))
