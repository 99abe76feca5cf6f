import json
import math
import re
import sys

import pytest
import torch

import pixvox.compat.minkowski
import pixvox.compat.spconv.pytorch
import pixvox.compat.tinycudann
from asv_bench import compare, report
from asv_bench.benchmarks.workloads import WORKLOADS
from asv_bench.peers import __main__ as peers
from asv_bench.peers import fields
from asv_bench.peers.contest import TOLERANCE, Contest, Setting


def file_runs(folder, *results):
    """Commit i is named by the digit i. Each result is pixvox's time, and then a peer's."""
    for commit, result in enumerate(results):
        content = {
            "commit_hash": str(commit) * 40,
            "date": commit,
            "result_columns": ["result", "params", "version"],
            "results": {"Layer.track_time": [result, [["'pixvox'", "'eager'"]], "1"]},
        }
        (folder / f"{str(commit) * 8}-existing.json").write_text(json.dumps(content))


def last_two(folder, count):
    return compare.main([str(count - 2), str(count - 1), "--results", str(folder)])


@pytest.mark.parametrize(
    ("times", "status", "printed"),
    [
        ([100, 100.5, 100, 102], 0, "0 of 1 cases"),
        ([100, 100.5, 100, 105], 1, "100 to 105 (measured noise 3%)"),
        ([100, 105, 100, 110], 0, "0 of 1 cases"),
        ([200, 100, 100.5, 100, 105], 1, "measured noise 3%"),
        ([100, 108], 0, "0 of 1 cases"),
        ([100, 115], 1, "assumed noise 10%"),
        ([100, 50], 0, "better Layer.track_time pixvox"),
        ([100, None], 1, "failed"),
        ([None, 100], 0, "0 of 1 cases"),
    ],
)
def test_a_regression_is_a_change_beyond_the_noise(tmp_path, capsys, times, status, printed):
    # The peer slows down all the while, which is not our regression.
    file_runs(tmp_path, *[[time, 2**i] for i, time in enumerate(times)])
    assert last_two(tmp_path, len(times)) == status
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize(
    ("results", "message"),
    [([[1, 1], [math.nan, math.nan]], "no case in common"), ([[1, 1]], "filed commits: 00000000")],
)
def test_nothing_to_compare_is_an_error(tmp_path, capsys, results, message):
    file_runs(tmp_path, *results)
    with pytest.raises(SystemExit, match="2"):
        last_two(tmp_path, 2)
    assert message in capsys.readouterr().err


def test_the_manuals_tables_are_those_of_the_filed_results():
    page = (report.DOCS / "performance.md").read_text("utf-8")
    emptied, count = re.subn(r"(?s)\| (Job|Work \(mean ratio\)) \|.*?(?=<!-- end -->)", "", page)
    assert count == 2
    assert report.with_current_tables(emptied) == page, "run 'make bench-docs'"


@pytest.fixture
def drop_ins(monkeypatch):
    monkeypatch.setitem(sys.modules, "tinycudann", pixvox.compat.tinycudann)
    monkeypatch.setitem(sys.modules, "MinkowskiEngine", pixvox.compat.minkowski)
    monkeypatch.setitem(sys.modules, "spconv", pixvox.compat.spconv)
    monkeypatch.setattr(fields, "WORKLOADS", {"small": WORKLOADS["small"]})


@pytest.mark.usefixtures("drop_ins")
@pytest.mark.parametrize("module", ["tinycudann", "MinkowskiEngine", "spconv", "torch"])
def test_a_peers_first_contests_agree(device, module):
    for make in peers.PEERS[module]:
        contest = next(make(Setting(device.partition(":")[0], 1000), module))
        assert contest.disagreement() <= TOLERANCE


@pytest.mark.usefixtures("drop_ins")
def test_our_drop_ins_are_not_taken_for_peers(capsys):
    assert peers.main(["--peer=tinycudann", "--peer=MinkowskiEngine", "--peer=spconv"]) == 0
    assert capsys.readouterr().out.endswith("Not installed: tinycudann, MinkowskiEngine, spconv\n")


@pytest.mark.parametrize("wrong", [[1.0, 1.2], [1.0, math.nan], [1.0]])
def test_a_peer_that_disagrees_is_not_timed(monkeypatch, capsys, wrong):
    ones = [torch.ones(2)] * 2
    contests = [
        Contest("same", lambda: ones, lambda: ones),
        Contest("other", lambda: ones, lambda: [ones[0], torch.tensor(wrong)]),
    ]
    monkeypatch.setattr(peers, "PEERS", {"torch": [lambda setting, module: contests]})

    assert peers.main(["--device", "cpu"]) == 1

    same, other = capsys.readouterr().out.splitlines()[2:]
    assert float(same.split()[-1]) > 0
    assert "the results differ" in other
