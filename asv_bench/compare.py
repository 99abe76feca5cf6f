"""Compare two commits' filed results, and exit with 1 if one of pixvox's cases has become worse."""

import argparse
import itertools
import math
import statistics
from pathlib import Path

from asv_bench.filed import REFERENCE_CARD, RESULTS, Case, Run, history

PEERS = {"PyTorch", "eager", "compiled", "torchvision", "spconv-triton", "two of PyTorch's"}
LEAST_NOISE = 0.03
# For a case with too little history to measure its own.
ASSUMED_NOISE = 0.10


def noise(case: Case, runs: list[Run]) -> float | None:
    """Three times the median change between runs, since most commits leave a given case alone."""
    values = [run.values[case] for run in runs if run.values.get(case, 0) > 0]
    changes = [abs(b / a - 1) for a, b in itertools.pairwise(values)]
    return max(3 * statistics.median(changes), LEAST_NOISE) if len(changes) >= 2 else None


def report(before: Run, after: Run, runs: list[Run]) -> bool:
    """Print the cases that moved, and return whether any became worse."""
    others = [run for run in runs if run is not after]
    cases = [
        case
        for case in after.values
        if case in before.values
        and before.versions[case[0]] == after.versions[case[0]]
        and PEERS.isdisjoint(case)
    ]
    if not cases:
        raise LookupError("the two commits have no case in common")
    worse = 0
    for case in cases:
        old, new, measured = before.values[case], after.values[case], noise(case, others)
        margin = ASSUMED_NOISE if measured is None else measured
        is_worse = new > old * (1 + margin) or (math.isnan(new) and not math.isnan(old))
        worse += is_worse
        if is_worse or old > new * (1 + margin):
            change = "failed" if math.isnan(new) else f"{old:.4g} to {new:.4g}"
            source = "assumed" if measured is None else "measured"
            verdict, name = "WORSE " if is_worse else "better", " ".join(map(str, case))
            print(f"{verdict} {name}: {change} ({source} noise {margin:.0%})")
    print(f"{worse} of {len(cases)} cases are worse")
    return worse > 0


def run_of(commit: str, runs: list[Run]) -> Run:
    found = [run for run in runs if run.commit.startswith(commit)]
    if len(found) != 1:
        filed = ", ".join(run.commit[:8] for run in runs) or "none"
        raise LookupError(f"{commit!r} starts {len(found)} of the filed commits: {filed}")
    return found[0]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", help="the start of a commit's hash")
    parser.add_argument("after")
    parser.add_argument(
        "--results", type=Path, default=RESULTS / REFERENCE_CARD, help="a card's folder"
    )
    options = parser.parse_args(arguments)
    runs = history(options.results)
    try:
        return int(report(run_of(options.before, runs), run_of(options.after, runs), runs))
    except LookupError as error:
        parser.error(str(error))


if __name__ == "__main__":
    raise SystemExit(main())
