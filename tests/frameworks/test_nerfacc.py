import collections
import copy
import math
import os
import runpy

import numpy as np
import pytest
import torch

import oracle_rays as oracle
import pixvox as pv
from pixvox.compat import nerfacc
from pixvox.compat.nerfacc.estimators.prop_net import get_proposal_requires_grad_fn
from support import ROOT, assert_close, run_python

CUBE = [0, 0, 0, 1, 1, 1]


def across_cube(device, count=3):
    origins = torch.tensor([-1, 0.3, 0.3], device=device).expand(count, 3)
    return origins, torch.tensor([1.0, 0, 0], device=device).expand(count, 3)


def test_the_recorded_cases_agree(device, shared):
    folder = shared / "reference/rays"
    worst_error = runpy.run_path(str(folder / "replay.py"))["worst_error"]
    worst_error.__globals__["DEVICE"] = device
    cases = collections.defaultdict(dict)
    for key, value in np.load(folder / "cases.npz").items():
        name, array = key.split("/")
        cases[name][array] = value

    errors = {name: worst_error(nerfacc, case) for name, case in cases.items()}

    assert errors
    assert not {name: error for name, error in errors.items() if not error <= 1e-4}


def test_the_distribution_gives_every_submodule():
    names = "grid volrend scan pack pdf data_specs cameras losses estimators.occ_grid "
    names += "estimators.prop_net estimators.base"
    code = "".join(f"import nerfacc.{name}\n" for name in names.split())
    code += "from nerfacc.estimators.occ_grid import OccGridEstimator as E\n"
    code += "assert E is nerfacc.OccGridEstimator and E.__module__.startswith('pixvox')"
    paths = [str(ROOT / "packaging/nerfacc"), *filter(None, [os.environ.get("PYTHONPATH")])]
    result = run_python(code, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
    assert result.returncode == 0, result.stderr


def test_sampling_follows_binaries_that_change_in_place(device):
    estimator = nerfacc.OccGridEstimator(CUBE, 2).to(device)
    for count in (0, 12, 24):
        estimator.binaries.data[0, : count // 12] = True
        assert len(estimator.sampling(*across_cube(device), render_step_size=0.125)[0]) == count
    assert list(copy.deepcopy(estimator).state_dict()) == [
        "resolution",
        "aabbs",
        "occs",
        "binaries",
    ]


def test_stratified_rays_start_within_a_step_of_their_limit(device):
    estimator = nerfacc.OccGridEstimator(CUBE, 2).to(device)
    estimator.binaries[:] = True
    limits = {"t_min": torch.full((50,), 1.25), "t_max": torch.full((50,), 1.75)}
    limits = {name: limit.to(device) for name, limit in limits.items()}
    ray, starts, ends = estimator.sampling(
        *across_cube(device, 50), render_step_size=0.1, stratified=True, **limits
    )
    firsts = starts[nerfacc.pack_info(ray)[:, 0]]
    assert 1.25 <= firsts.min() < firsts.max() <= 1.35
    assert (starts + ends).max() / 2 < 1.7501


def test_invisible_cells_do_not_disable_the_alpha_threshold(device):
    estimator = nerfacc.OccGridEstimator(CUBE, 2).to(device)
    estimator.binaries[:], estimator.occs[:], estimator.occs[0] = True, -1, 0.5
    found = estimator.sampling(
        *across_cube(device), alpha_fn=lambda t, *_: 0.01 + 0 * t, alpha_thre=0.1
    )
    assert not len(found[0])


def test_updates_find_a_ball_and_forget_it(device):
    torch.manual_seed(0)
    estimator = nerfacc.OccGridEstimator([-1, -1, -1, 1, 1, 1], 8, levels=2).to(device)
    for step in range(0, 400, 16):
        estimator.update_every_n_steps(step, lambda x: (x.norm(dim=1, keepdim=True) < 0.5).float())
    assert estimator.binaries[0, 3:5, 3:5, 3:5].all()
    assert estimator.binaries.sum() <= 4**3 + 2**3
    for step in range(400, 410):
        estimator.update_every_n_steps(step, lambda x: 0 * x[:, 0], ema_decay=0, n=1)
    assert not estimator.binaries.any()
    with pytest.raises(RuntimeError, match="eval mode"):
        estimator.eval().update_every_n_steps(0, None)


@pytest.mark.parametrize("n_rays", [0, 3])
def test_nothing_to_render_gives_the_background(device, n_rays):
    estimator = nerfacc.OccGridEstimator(CUBE, 2).to(device)
    ray, starts, ends = estimator.sampling(*across_cube(device, n_rays), sigma_fn=pytest.fail)
    white = torch.ones(3, device=device)
    colors, opacities, depths, _ = nerfacc.rendering(
        starts, ends, ray, n_rays, pytest.fail, render_bkgd=white
    )
    assert colors.tolist() == [[1, 1, 1]] * n_rays
    assert opacities.tolist() == depths.tolist() == [[0]] * n_rays


def test_a_mask_holds_without_over_allocation(device):
    cells = torch.ones(1, 2, 2, 2, dtype=torch.bool, device=device)
    boxes, mask = torch.tensor([CUBE], device=device).float(), torch.tensor([True, False, True])
    intervals, samples, stops = nerfacc.traverse_grids(
        *across_cube(device), cells, boxes, step_size=0.25, rays_mask=mask.to(device)
    )
    assert samples.packed_info.tolist() == [[0, 4], [4, 0], [4, 4]]
    assert intervals.vals[intervals.is_left].tolist() == [1, 1.25, 1.5, 1.75] * 2
    assert stops.tolist() == [2, 0, 2]


def test_a_prefix_has_its_gradient(device):
    alphas = torch.tensor([[0.5, 1, 0.25]], device=device, requires_grad=True)
    prefix = torch.full_like(alphas, 0.5).requires_grad_()
    weights, _ = nerfacc.render_weight_from_alpha(alphas, prefix_trans=prefix)
    gradients = torch.autograd.grad(weights.sum(), [alphas, prefix])
    assert [each.tolist() for each in gradients] == [[[0, 0.1875, 0]], [[0.5, 0.5, 0]]]


def test_a_tensor_of_counts_gives_packed_intervals(device):
    edges = torch.tensor([0.0, 4], device=device).expand(3, 2)
    counts = torch.tensor([2, 0, 1], device=device)
    intervals, samples = nerfacc.importance_sampling(nerfacc.RayIntervals(edges), edges, counts)
    assert samples.vals.tolist() == [1, 3, 2]
    assert intervals.vals[intervals.is_left].tolist() == [0, 2, 0]
    assert intervals.vals[intervals.is_right].tolist() == [2, 4, 4]
    assert [ids.tolist() for ids in nerfacc.searchsorted(intervals, samples)] == [
        [0, 1, 3],
        [1, 2, 4],
    ]


def test_the_distortion_is_a_column(device):
    starts, ray = torch.arange(5.0), torch.tensor([0, 0, 2, 2, 2])
    given = starts / 9, starts, starts + 1
    found = nerfacc.distortion(*(each.to(device) for each in (*given, ray)), 3)
    assert_close(found, oracle.distortion_loss(*given, np.array([0, 2, 2, 5]))[:, None], 1e-6)


def test_proposals_learn_where_the_weight_is(device):
    def wall(starts, ends):
        return 50 * torch.exp(-((((starts + ends) / 2 - 3) * 4) ** 2))

    def proposal(starts, ends):
        return logits.exp()[(starts + ends).long().clamp(max=11)]

    logits = torch.full((12,), math.log(0.1), device=device, requires_grad=True)
    estimator = nerfacc.PropNetEstimator(torch.optim.Adam([logits], 0.1)).to(device)
    losses = []
    for _ in range(40):
        starts, ends = estimator.sampling([proposal], [32], 16, 2, 1, 6, "uniform", False, True)
        trans, _ = nerfacc.render_transmittance_from_density(starts, ends, wall(starts, ends))
        losses.append(estimator.update_every_n_steps(trans, requires_grad=True))
    assert losses[-1] < losses[0] / 5
    assert not estimator.state_dict()


def test_proposals_train_ever_more_rarely():
    is_due = get_proposal_requires_grad_fn(target=2, num_steps=4)
    assert [step for step in range(12) if is_due(step)] == [1, 3, 6, 9]


def test_an_estimator_on_another_device_is_refused():
    with pytest.raises(pv.ArgumentError, match="rays_o is on meta; expected cpu"):
        nerfacc.OccGridEstimator(CUBE, 2).sampling(*across_cube("meta"))
