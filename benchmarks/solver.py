"""RegScore's solver beside okridge's beam and abess, on the paper's bins of each table.

Every solver starts from the same binary matrix in memory, and ends with its chosen columns.
Each peer is given its fastest settings and thread count. One independent fit scores them all.
"""

import os
from itertools import product
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.search.beam_search import run_beam_search
from barocard_training.search.conditions import generate_conditions
from barocard_training.search.gram import build_normal_equations, make_complete_design
from barocard_training.search.selection import BEAM_WIDTH
from common import print_header, print_row, read_tables, run_peer_job, run_studies
from peer_jobs import time_function

L2 = 1e-8
PEERS = ("okridge", "abess")
REPEATS = 7


def encode_one_hot(cohort, bins):
    """Encode each bin, level and missing value as booleans of shape (columns, rows)."""
    columns = []
    for index, values in enumerate(cohort.values):
        columns += [
            condition.evaluate(values) for condition in generate_conditions(cohort, index, bins)
        ]
        columns += [np.isnan(values)] if np.isnan(values).any() else []
    return np.array(columns)


def compute_loss(bits, y, support):
    X, y = bits[support].T - bits[support].mean(axis=1), y - y.mean()
    stacked = np.vstack([X, np.sqrt(L2) * np.eye(len(support))]), np.r_[y, np.zeros(len(support))]
    return float(np.sum((stacked[0] @ np.linalg.lstsq(*stacked)[0] - stacked[1]) ** 2))


def run_ours(bits, y, k):
    def solve():
        return (
            run_beam_search(
                build_normal_equations(make_complete_design(bits, y)), k, L2, BEAM_WIDTH
            ).columns
            - 1
        )

    with threadpool_limits(1):
        seconds, support = time_function(solve, REPEATS)
    assert len(support) <= k
    return seconds, compute_loss(bits, y, support)


def run_peer(peer, bits, y, k):
    settings = {"peer": peer, "k": min(k, len(bits)), "l2": L2, "repeats": REPEATS}
    runs = [
        run_peer_job(peer, "solve", threads, X=bits.T, y=y, **settings)
        for threads in {1, os.cpu_count()}
    ]
    losses = [compute_loss(bits, y, support) for run in runs for support in run["supports"]]
    return min(run["seconds"] for run in runs), min(losses)


def beam():
    print_header("Table", "Bins", "Columns", "k", "ms", *(f"{p}: time, loss" for p in PEERS))
    ratios = {(peer, k): [] for peer in PEERS for k in (5, 20)}
    for table in read_tables():
        cohort = prepare_cohort(TrainingInput.from_arrays(table.X, table.y))
        for bins, k in product(("tertile", "mdlp"), (5, 20)):
            bits = encode_one_hot(cohort, bins)
            seconds, ours = run_ours(bits, cohort.y, k)
            cells = []
            for peer in PEERS:
                their_seconds, theirs = run_peer(peer, bits, cohort.y, k)
                ratios[peer, k].append((their_seconds / seconds, theirs / ours - 1))
                cells.append("{:.0f}×, {:+.2%}".format(*np.round(ratios[peer, k][-1], 9) + 0.0))
            print_row(table.name, bins, len(bits), k, f"{1000 * seconds:.2f}", *cells)

    print()
    print_header("Peer", "k", "Median time", "Least time", "Our loss lower / equal / higher")
    for (peer, k), pairs in ratios.items():
        speeds, excess = np.array(pairs).T
        signs = [np.sum(np.sign(np.round(excess, 9)) == sign) for sign in (1, 0, -1)]
        counts = " / ".join(map(str, signs))
        print_row(peer, k, f"{median(speeds):.1f}×", f"{min(speeds):.1f}×", counts)


if __name__ == "__main__":
    run_studies(beam)
