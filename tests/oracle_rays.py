"""pixvox.rays by its definitions, a ray at a time, in float64 PyTorch and NumPy."""

import itertools
import math

import numpy as np
import torch


def spans(values, offsets):
    """Return each ray's slice of the flattened samples, and the rays' shape."""
    if offsets is not None:
        return [slice(a, b) for a, b in itertools.pairwise(offsets.tolist())], (len(offsets) - 1,)
    *shape, count = values.shape
    return [slice(r * count, (r + 1) * count) for r in range(math.prod(shape))], tuple(shape)


def scanned(scan, identity, values, offsets=None, exclusive=False):
    flat = values.flatten()
    result = torch.zeros_like(flat)
    for span in spans(values, offsets)[0]:
        running = scan(torch.cat([flat.new_full((1,), identity), flat[span]]), 0)
        result[span] = running[:-1] if exclusive else running[1:]
    return result.view(values.shape)


def cumsum(values, **options):
    return scanned(torch.cumsum, 0, values, **options)


def _products(factors, axis):
    """Plain multiplications, whose derivatives need no care at 0."""
    return torch.stack(list(itertools.accumulate(factors, torch.mul)))


def cumprod(values, **options):
    return scanned(_products, 1, values, **options)


def ray_sums(terms, offsets):
    slices, shape = spans(terms, offsets)
    sums = [terms.flatten()[span].sum() for span in slices]
    return torch.stack(sums).view(shape) if sums else terms.new_zeros(shape)


def composite(
    values, starts=None, ends=None, colors=None, offsets=None, kind="density", background=None
):
    is_owned = cumsum(torch.ones_like(values), offsets=offsets) > 0
    alphas = is_owned * (1 - torch.exp(-values * (ends - starts)) if kind == "density" else values)
    transmittances = cumprod(1 - alphas, offsets=offsets, exclusive=True)
    weights = transmittances * alphas
    opacities = ray_sums(weights, offsets)
    depths = None if starts is None else ray_sums(weights * (starts + ends) / 2, offsets)
    if colors is not None:
        colors = torch.stack([ray_sums(weights * c, offsets) for c in colors.unbind(-1)], -1)
    if background is not None:
        colors = colors + background * (1 - opacities[..., None])
    return colors, opacities, depths, weights, transmittances, alphas


def visibility(values, starts, ends, offsets=None, min_transmittance=1e-4, min_alpha=0):
    *_, transmittances, alphas = composite(values, starts, ends, offsets=offsets)
    is_owned = cumsum(torch.ones_like(values), offsets=offsets) > 0
    return is_owned & (transmittances >= min_transmittance) & (alphas >= min_alpha)


def padded(values, size, fill, dtype):
    return np.array([*values, *[fill] * (size - len(values))], dtype)


def prune(keep, starts, ends, offsets):
    slices, _ = spans(keep, offsets)
    kept = [[i for i in range(span.start, span.stop) if keep[i]] for span in slices]
    sources, size = [*itertools.chain(*kept)], len(keep)
    return (
        padded([ray for ray, each in enumerate(kept) for _ in each], size, -1, np.int64),
        padded(starts[sources].tolist(), size, 0, float),
        padded(ends[sources].tolist(), size, 0, float),
        np.cumsum([0, *map(len, kept)]),
        padded(sources, size, -1, np.int64),
    )


def distortion_loss(weights, starts, ends, offsets=None):
    slices, shape = spans(weights, offsets)
    w, middles, lengths = (x.flatten() for x in (weights, (starts + ends) / 2, ends - starts))
    losses = weights.new_zeros(len(slices))
    for ray, span in enumerate(slices):
        gaps = (middles[span, None] - middles[span]).abs()
        losses[ray] = w[span] @ gaps @ w[span] + (w[span] ** 2 * lengths[span]).sum() / 3
    return losses.view(shape)


def searchsorted(keys, values, key_offsets=None, offsets=None):
    left, right = np.full((2, values.numel()), -1)
    for own, span in zip(spans(keys, key_offsets)[0], spans(values, offsets)[0], strict=True):
        if row := keys.flatten()[own].tolist():
            found = np.searchsorted(row[:-1], values.flatten()[span].numpy(), "right")
            first = 0 if offsets is None else own.start
            left[span], right[span] = first + (found - 1).clip(0), first + found
    return left.reshape(values.shape), right.reshape(values.shape)


def importance_sample(edges, cdfs, n_intervals, offsets=None, jitter=None):
    slices, shape = spans(edges, offsets)
    new, samples = np.zeros((len(slices), n_intervals + 1)), np.zeros((len(slices), n_intervals))
    for ray, span in enumerate(slices):
        x, f = edges.flatten()[span].numpy(), cdfs.flatten()[span].numpy()
        if len(x):
            within = 0.5 if jitter is None else jitter.flatten()[ray].item()
            levels = f[0] + (np.arange(n_intervals) + within) * (f[-1] - f[0]) / n_intervals
            s = samples[ray] = np.interp(levels, f, x)
            inner = (s[1:] + s[:-1]) / 2
            low, high = (2 * s[0] - inner[0], 2 * s[-1] - inner[-1]) if len(inner) else x[[0, -1]]
            new[ray] = [max(low, x[0]), *inner, min(high, x[-1])]
    return new.reshape(*shape, n_intervals + 1), samples.reshape(*shape, n_intervals)


def distort(points, coefficients, lens):
    k = [*coefficients.unbind(-1), *[0] * 8]
    x, y = points.unbind(-1)
    s = x * x + y * y
    if lens == "fisheye":
        theta = s.sqrt().atan()
        radius = theta * (1 + sum(k[i] * theta ** (2 * i + 2) for i in range(4)))
        return points * (radius / s.sqrt().clamp_min(1e-300))[..., None]
    gain = (1 + k[0] * s + k[1] * s**2 + k[4] * s**3) / (1 + k[5] * s + k[6] * s**2 + k[7] * s**3)
    u = gain * x + 2 * k[2] * x * y + k[3] * (s + 2 * x * x)
    return torch.stack([u, gain * y + 2 * k[3] * x * y + k[2] * (s + 2 * y * y)], -1)


def undistort(points, distortion, lens="opencv"):
    """By fixed-point iteration, which suits mild lenses."""
    found = points
    for _ in range(80):
        found = found + points - distort(found, distortion, lens)
    return found


def camera_rays(pixels, intrinsics, poses, cameras=None, distortion=None, lens="opencv"):
    cameras = torch.zeros(len(pixels), dtype=torch.long) if cameras is None else cameras.long()
    k, poses = intrinsics[cameras], poses[cameras]
    distortion = pixels.new_zeros(0) if distortion is None else distortion
    lenses = distortion[cameras] if distortion.ndim == 2 else distortion
    x, y = undistort((pixels - k[:, 2:]) / k[:, :2], lenses, lens).unbind(-1)
    world = (poses[:, :3, :3] @ torch.stack([x, -y, -torch.ones_like(x)], -1)[..., None])[..., 0]
    return poses[:, :3, 3], world / world.norm(dim=-1, keepdim=True)


def chords(origins, directions, boxes):
    a, b = ((c - origins[:, None]) / directions[:, None] for c in (boxes[:, :3], boxes[:, 3:]))
    return torch.minimum(a, b).amax(-1), torch.maximum(a, b).amin(-1)


def intersect_boxes(origins, directions, boxes):
    entries, exits = chords(origins, directions, boxes)
    hits = (entries <= exits) & (exits > 0)
    return entries.clamp_min(0).where(hits, math.inf), exits.where(hits, math.inf), hits


def grid_bits(cells, threshold=0.01):
    if cells.dtype != torch.bool:
        cells = cells > min(threshold, cells[cells >= 0].mean())
    flags = np.pad(cells.flatten().numpy(), (0, -cells.numel() % 32))
    return np.packbits(flags, bitorder="little").view(np.int32)


def update_densities(densities, cells, measured, decay=0.95):
    old = densities.flatten()
    new = old.clone()
    for cell in set(cells.tolist()):
        if old[cell] >= 0:
            new[cell] = max(decay * old[cell], measured[cells == cell].max())
    return new.view(densities.shape)


def _pieces(origin, direction, cells, boxes, near, far):
    """Cut a ray at every plane of every level, and join the pieces that lie in one cell."""
    cuts = [near, far]
    for box, axis in itertools.product(boxes, range(3)):
        planes = np.linspace(box[axis], box[axis + 3], cells.shape[1 + axis] + 1)
        cuts += list((planes - origin[axis]) / direction[axis]) if direction[axis] else []
    cuts = np.unique([cut for cut in cuts if near <= cut <= far and np.isfinite(cut)])
    middles = origin + (cuts[1:] + cuts[:-1])[:, None] / 2 * direction
    fractions = (middles[:, None] - boxes[:, :3]) / (boxes[:, 3:] - boxes[:, :3])
    inside = ((fractions >= 0) & (fractions < 1)).all(-1)
    pieces = []
    for i in np.flatnonzero(inside.any(-1) & (np.diff(cuts) > 1e-6)):
        level = inside[i].argmax()
        cell = (level, *(fractions[i, level] * cells.shape[1:]).astype(int))
        is_same = pieces and pieces[-1][2] == cell and cuts[i] - pieces[-1][1] < 1e-5
        pieces.append((pieces.pop()[0] if is_same else cuts[i], cuts[i + 1], cell))
    return pieces


def _march_ray(pieces, cells, step, cone, t, most):
    found = []
    for begin, end, cell in pieces:
        if step is None:
            found, t = found + [(begin, end)] * int(cells[cell]), end
        else:
            for limit, is_occupied in ((begin - 1e-5 * bool(cone), False), (end, cells[cell])):
                length = max(step, t * cone)
                while t + length / 2 < limit and len(found) != most:
                    found += [(t, t + length)] * int(is_occupied)
                    t += length
                    length = max(step, t * cone) if is_occupied else length
        if len(found) == most:
            break
    return found, t


def march(
    origins,
    directions,
    cells,
    boxes,
    step,
    near=0.0,
    far=math.inf,
    cone=0.0,
    max_per_ray=None,
    capacity=None,
):
    origins, directions, boxes = (np.float64(x.numpy()) for x in (origins, directions, boxes))
    nears, fars = (np.broadcast_to(np.asarray(x, float), len(origins)) for x in (near, far))
    cells, rows, stops = cells.numpy(), [], []
    for origin, direction, t, limit in zip(origins, directions, nears, fars, strict=True):
        pieces = _pieces(origin, direction, cells, boxes, t, limit)
        found, stop = _march_ray(pieces, cells, step, cone, t, max_per_ray)
        rows.append(found)
        stops.append(stop)
    sums = np.cumsum([0, *map(len, rows)])
    size = sums[-1] if capacity is None else capacity
    fitted = (sums[1:] <= size).sum()
    kept = [(ray, *interval) for ray in range(fitted) for interval in rows[ray]]
    return (
        padded([each[0] for each in kept], size, -1, np.int64),
        *(padded([each[i] for each in kept], size, 0, float) for i in (1, 2)),
        sums.clip(max=sums[fitted]),
        np.array(stops, float),
        fitted,
        sums[-1],
    )
