"""Volume rendering. Without `packed_info` or `ray_indices`, samples are batched."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pixvox import rays
from pixvox.compat.nerfacc._layout import offsets_of
from pixvox.errors import ArgumentError

_Shader: TypeAlias = Callable[[Tensor, Tensor, Any], tuple[Tensor, Tensor]]


def _dimmed(found: rays.Composited[Tensor], prefix: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the weights and transmittances."""
    if prefix is None:
        return found.weights, found.transmittances
    return found.weights * prefix, found.transmittances * prefix


def _visible(trans: Tensor, alphas: Tensor, early_stop_eps: float, alpha_thre: float) -> Tensor:
    is_reached = trans >= early_stop_eps
    return is_reached & (alphas >= alpha_thre) if alpha_thre > 0 else is_reached


def render_weight_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the weights and transmittances."""
    offsets = offsets_of(packed_info, ray_indices, n_rays)
    return _dimmed(rays.composite(alphas, offsets=offsets, kind="alpha"), prefix_trans)


def render_weight_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, transmittances and alphas."""
    offsets = offsets_of(packed_info, ray_indices, n_rays)
    if not sigmas.shape == t_starts.shape == t_ends.shape:
        sigmas, t_starts, t_ends = torch.broadcast_tensors(sigmas, t_starts, t_ends)
    found = rays.composite(sigmas, t_starts, t_ends, offsets=offsets)
    return *_dimmed(found, prefix_trans), found.alphas


def render_transmittance_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """Return the transmittances."""
    return render_weight_from_alpha(alphas, packed_info, ray_indices, n_rays, prefix_trans)[1]


def render_transmittance_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    prefix_trans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the transmittances and alphas."""
    layout = packed_info, ray_indices, n_rays
    return render_weight_from_density(t_starts, t_ends, sigmas, *layout, prefix_trans)[1:]


@torch.no_grad()
def render_visibility_from_alpha(
    alphas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """Return which samples enough light reaches, and stop enough of it."""
    trans = render_transmittance_from_alpha(alphas, packed_info, ray_indices, n_rays, prefix_trans)
    return _visible(trans, alphas, early_stop_eps, alpha_thre)


@torch.no_grad()
def render_visibility_from_density(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
    prefix_trans: Tensor | None = None,
) -> Tensor:
    """Return which samples enough light reaches, and stop enough of it."""
    layout = packed_info, ray_indices, n_rays
    found = render_transmittance_from_density(t_starts, t_ends, sigmas, *layout, prefix_trans)
    return _visible(*found, early_stop_eps, alpha_thre)


def _weighted(weights: Tensor, values: Tensor | None) -> Tensor:
    if values is None:
        return weights[..., None]
    if values.shape[:-1] != weights.shape:
        expected = f"{tuple(weights.shape)}, and then the channels"
        raise ArgumentError(f"values has shape {tuple(values.shape)}; expected {expected}")
    return weights[..., None] * values


def accumulate_along_rays(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
) -> Tensor:
    """Return each ray's sum of weights times values, ``(rays, channels)``, in any sample order."""
    terms = _weighted(weights, values)
    if ray_indices is None:
        return terms.sum(-2)
    if n_rays is None:
        raise ArgumentError("n_rays is None; expected the number of rays with ray_indices")
    return terms.new_zeros(n_rays, terms.shape[-1]).index_add_(0, ray_indices, terms)


def accumulate_along_rays_(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    outputs: Tensor | None = None,
) -> None:
    """Add what `accumulate_along_rays` gives to `outputs`."""
    if outputs is None:
        raise ArgumentError("outputs is None; expected the tensor to add to")
    terms = _weighted(weights, values)
    if ray_indices is None:
        outputs.add_(terms.sum(-2))
    else:
        outputs.index_add_(0, ray_indices, terms)


def rendering(
    t_starts: Tensor,
    t_ends: Tensor,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    rgb_sigma_fn: _Shader | None = None,
    rgb_alpha_fn: _Shader | None = None,
    render_bkgd: Tensor | None = None,
    expected_depths: bool = True,
) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
    """Shade samples by a callback, and return colours, opacities, depths and their parts."""
    shade = rgb_alpha_fn if rgb_sigma_fn is None else rgb_sigma_fn
    if shade is None:
        raise ArgumentError("expected rgb_sigma_fn or rgb_alpha_fn")
    if t_starts.numel():
        rgbs, values = shade(t_starts, t_ends, ray_indices)
    else:
        rgbs, values = t_starts.new_empty(*t_starts.shape, 3), t_starts.new_empty(t_starts.shape)
    # The kernel adds a constant background of the usual shape, and PyTorch any other.
    is_fused = (
        isinstance(render_bkgd, Tensor)
        and render_bkgd.shape == (3,)
        and render_bkgd.is_floating_point()
        and not render_bkgd.requires_grad
    )
    colors, opacities, depths, weights, trans, alphas = rays.composite(
        values,
        t_starts,
        t_ends,
        rgbs,
        offsets=offsets_of(None, ray_indices, n_rays),
        kind="alpha" if rgb_sigma_fn is None else "density",
        background=render_bkgd if is_fused else None,
    )
    assert colors is not None
    assert depths is not None
    opacities, depths = opacities[..., None], depths[..., None]
    if render_bkgd is not None and not is_fused:
        colors = colors + render_bkgd * (1 - opacities)
    if expected_depths:
        depths = depths / opacities.clamp_min(torch.finfo(rgbs.dtype).eps)
    extras = {"weights": weights, "trans": trans, "alphas": alphas, "rgbs": rgbs}
    return colors, opacities, depths, extras | ({} if rgb_sigma_fn is None else {"sigmas": values})
