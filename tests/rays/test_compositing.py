"""Derivatives along rays, against float64 autograd."""

import numpy as np
import pytest
import torch

import oracle_rays as oracle
import pixvox as pv
from pixvox import rays
from support import assert_close, converter

pytestmark = pytest.mark.usefixtures("poisoned_allocations")
# Around the width of a warp, with padding before and after.
OFFSETS = np.cumsum([2, 0, 1, 31, 32, 33, 0, 67])
SLOTS = OFFSETS[-1] + 3


def medium(rng, shape):
    starts = 2 + np.cumsum(rng.uniform(0.02, 0.04, shape), -1)
    return [rng.uniform(0, 0.1, shape), starts, starts + 0.02, rng.random((*shape, 3))]


def derivatives(function, arrays, offsets, device, dtype, order):
    """Return the results, and the gradients of a loss on them, on those gradients, and so on."""
    leaves = [torch.tensor(np.float32(x)).to(device, dtype).requires_grad_() for x in arrays]
    offsets = None if offsets is None else torch.tensor(offsets, device=device)
    last = function(*leaves, offsets=offsets)
    found = last = [x for x in (last if isinstance(last, tuple) else [last]) if x is not None]
    for remaining in reversed(range(order)):
        scales = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in last]
        loss = sum((scale * x * (1 + x)).sum() for scale, x in zip(scales, last, strict=True))
        last = torch.autograd.grad(loss, leaves, create_graph=remaining > 0)
        found = [*found, *last]
    return found


def check(name, arrays, offsets, device, order, pick=slice(None), **options):
    def of(module):
        def call(*leaves, offsets):
            given = {
                k: leaves[0].new_tensor(v) if k == "background" else v for k, v in options.items()
            }
            result = getattr(module, name)(*leaves, offsets=offsets, **given)
            return tuple(result)[pick] if isinstance(result, tuple) else result

        return call

    found = derivatives(of(rays), arrays, offsets, device, torch.float32, order)
    wanted = derivatives(of(oracle), arrays, offsets, "cpu", torch.float64, order)
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, want, 5e-5)


@pytest.mark.parametrize("kind", ["density", "alpha"])
@pytest.mark.parametrize("is_packed", [True, False])
def test_compositing_has_two_derivatives(device, rng, kind, is_packed):
    arrays = medium(rng, (SLOTS,) if is_packed else (2, 2, 35))
    arrays[0] *= 50 if kind == "density" else 1
    background = rng.random(3 if is_packed else (2, 2, 3))
    offsets = OFFSETS if is_packed else None
    check("composite", arrays, offsets, device, 2, kind=kind, background=background)


@pytest.mark.parametrize("result", range(1, 6))
def test_one_result_alone_has_its_derivatives(device, rng, result):
    values, *distances, _ = medium(rng, (2, 40))
    check("composite", [50 * values, *distances], None, device, 2, slice(result, result + 1))


def test_derivatives_are_right_where_alpha_is_one(device, rng):
    arrays = medium(rng, (SLOTS,))
    arrays[0][[2, 10, 40, 41, 97, 140]] = 1
    check("composite", arrays, OFFSETS, device, 2, kind="alpha")


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(("name", "order"), [("cumsum", 3), ("cumprod", 2)])
def test_scans_have_derivatives_at_zero_and_below(device, rng, name, order, exclusive):
    values = rng.choice([-1, 1], SLOTS) * rng.uniform(0.9, 1.1, SLOTS)
    values[[20, 50, 52, 150]] = 0
    check(name, [values], OFFSETS, device, order, exclusive=exclusive)


def test_the_distortion_loss_has_its_gradients(device, rng):
    check("distortion_loss", medium(rng, (SLOTS,))[:3], OFFSETS, device, 1)


def test_a_third_derivative_is_refused(device, rng):
    with pytest.raises(pv.ArgumentError, match="no third derivatives"):
        derivatives(rays.cumprod, [rng.random(5)], None, device, torch.float32, 3)


def test_jax_has_the_second_derivative(device):
    jax = pytest.importorskip("jax")
    alphas = np.float32([0.3, 1, 0.2, 0.6])

    def loss(alphas):
        return (rays.composite(alphas, kind="alpha").weights ** 2).sum()

    found = jax.jit(jax.jacrev(jax.grad(loss)))(converter("jax", device)(alphas))

    want = torch.autograd.functional.hessian(
        lambda x: (oracle.composite(x, kind="alpha")[3] ** 2).sum(), torch.tensor(alphas).double()
    )
    assert_close(found, want, 1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "expected both starts and ends"),
        ({"kind": "alpha", "offsets": np.array([0, 3, 2])}, r"offsets\[2\] is 2; expected 3 to 4"),
        ({"kind": "alpha", "background": np.ones(3)}, "background is given without colors"),
    ],
)
def test_a_wrong_call_is_explained(options, words):
    with pytest.raises(pv.ArgumentError, match=words):
        rays.composite(np.ones(4, np.float32), **options)
