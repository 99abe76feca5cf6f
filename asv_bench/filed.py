"""Reads the results that record.py has filed for one card."""

import ast
import itertools
import json
import math
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).resolve().parent / "results"
REFERENCE_CARD = "NVIDIA-H100-80GB-HBM3"

# A benchmark's name, followed by its parameters.
Case = tuple[str | int, ...]


class Run(NamedTuple):
    commit: str
    # NaN for a case that failed. Skipped ones are left out.
    values: dict[Case, float]
    # asv's hash of each benchmark's code.
    versions: dict[str, str]


def _run_of(content: dict) -> Run:
    run = Run(content["commit_hash"], {}, {})
    for name, row in content["results"].items():
        columns = dict(zip(content["result_columns"], row, strict=False))
        run.versions[name] = columns["version"]
        settings = list(itertools.product(*columns["params"]))
        # asv writes null for a failure and NaN for a skip.
        for setting, value in zip(
            settings, columns["result"] or [None] * len(settings), strict=True
        ):
            if value is None or not math.isnan(value):
                run.values[(name, *map(ast.literal_eval, setting))] = (
                    math.nan if value is None else value
                )
    return run


def history(folder: Path) -> list[Run]:
    """Return a card's runs, from the oldest commit to the newest."""
    contents = [json.loads(path.read_bytes()) for path in folder.glob("*-*.json")]
    return [_run_of(content) for content in sorted(contents, key=lambda content: content["date"])]


def newest(runs: list[Run]) -> dict[Case, float]:
    """A commit may have run only part of the suite, so each case has a newest run of its own."""
    return {case: value for run in runs for case, value in run.values.items()}
