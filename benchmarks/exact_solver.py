"""The exact solver beside okridge's, on the paper's bins. Each starts from the binary matrix."""

from itertools import product
from statistics import median
from time import perf_counter

from threadpoolctl import threadpool_limits

from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.search.beam_search import run_beam_search
from barocard_training.search.branch_and_bound import choose_beam_width, solve_exact
from barocard_training.search.gram import build_normal_equations, make_complete_design
from common import print_header, print_row, read_tables, run_peer_job, run_studies
from solver import L2, compute_loss, encode_one_hot


def run_ours(bits, y, k, seconds):
    start, problem = perf_counter(), build_normal_equations(make_complete_design(bits, y))
    initial = run_beam_search(problem, k, L2, choose_beam_width(problem, k)).columns
    solution = solve_exact(
        problem, k, L2, initial, len(y) * y.var(), seconds - (perf_counter() - start)
    )
    return {"seconds": perf_counter() - start, "gap": solution.gap, "support": solution.columns - 1}


def compare_solvers(k, seconds):
    print_header("Table", "Bins", "Columns", "Ours: time, gap", "okridge: time, gap", "Its loss")
    ratios, gaps = [], []
    for table, bins in product(read_tables(), ("tertile", "mdlp")):
        cohort = prepare_cohort(TrainingInput.from_arrays(table.X, table.y))
        bits, y = encode_one_hot(cohort, bins), cohort.y
        with threadpool_limits(1):
            run_ours(bits[:8], y, 3, 1)  # loads the compiled code
            ours = run_ours(bits, y, k, seconds)
        peer = run_peer_job(
            "okridge", "prove", X=bits.T, y=y, k=min(k, len(bits)), l2=L2, seconds=seconds
        )
        ratios.append(min(peer["seconds"], seconds) / ours["seconds"])
        gaps.append((ours["gap"], peer["gap"]))
        cells = (f"{run['seconds']:.3g} s, {run['gap']:.2%}" for run in (ours, peer))
        excess = compute_loss(bits, y, peer["support"]) / compute_loss(bits, y, ours["support"]) - 1
        print_row(table.name, bins, len(bits), *cells, f"{round(excess, 9) + 0.0:+.2%}")
    proven = [sum(gap < 1e-6 for gap in solver_gaps) for solver_gaps in zip(*gaps, strict=True)]
    wider = sum(ours > peer + 1e-6 for ours, peer in gaps)
    print(f"\nMedian {median(ratios):.0f}×. Proven: {proven[0]} to {proven[1]}. Wider: {wider}.")


def five():
    compare_solvers(5, 30)


def twenty():
    compare_solvers(20, 5)


if __name__ == "__main__":
    run_studies(five, twenty)
