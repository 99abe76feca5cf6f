"""A radiance field's formulas in float64 PyTorch, with every step of every ray as a dense array."""

import math

import numpy as np
import torch

from oracle_encodings import grid_features, harmonics

SHAPES = [(64, 32), (16, 64), (64, 32), (64, 64), (16, 64)]
N_WEIGHTS = sum(rows * columns for rows, columns in SHAPES)


class Model:
    def __init__(self, field):
        self.layout, self.bounds = field._description.layout, field.bounds
        self.extent = 2 ** (self.bounds.levels - 1)
        params = field._model.params.numpy()
        if field.device != "cpu":
            params = params.astype(np.float16)
        self.params = torch.tensor(params, dtype=torch.float64, requires_grad=True)
        bits = np.unpackbits(field._model.occupancy.numpy(), bitorder="little")
        self.occupied = torch.tensor(bits.astype(bool)).view(3 * [self.layout.cells])

    def contracted(self, points):
        norm = points.abs().amax(dim=-1, keepdim=True)
        squeezed = torch.where(norm > 1, (2 - 1 / norm) * points / norm, points)
        return squeezed / (2 - 1 / self.extent) / 2 + 0.5

    def is_occupied(self, points):
        cells = (self.contracted(points) * self.layout.cells).long()
        inside = points.abs().amax(dim=-1) <= self.extent
        return inside & self.occupied[cells.clamp(0, self.layout.cells - 1).unbind(-1)]

    def evaluate(self, points, directions):
        """Return densities and colours."""
        *flat, table = self.params.split(
            [rows * columns for rows, columns in SHAPES] + [len(self.params) - N_WEIGHTS]
        )
        w = [matrix.view(shape).T for matrix, shape in zip(flat, SHAPES, strict=True)]
        features = grid_features(self.layout.grid(), self.contracted(points), table)
        geometry = (features @ w[0]).relu() @ w[1]
        joined = torch.cat([geometry, harmonics(4, (directions + 1) / 2)], dim=1)
        logits = (((joined @ w[2]).relu() @ w[3]).relu() @ w[4])[:, :3]
        colours = logits.sigmoid()
        if logits.requires_grad:
            # Towards grey, the sigmoid's slope counts as at least 0.03.
            signs = logits.detach().sign()
            boost = (0.03 / (colours * (1 - colours)).detach()).clamp(1, 1e100)
            logits.register_hook(lambda slope: torch.where(slope * signs > 0, boost * slope, slope))
        stretch = (points.square().sum(dim=1) / 3).clamp(min=1)
        return self.layout.density_unit * geometry[:, 0].exp() / stretch, colours

    def course(self, origins, directions):
        """Return each ray's closest point, its reach, and the warped distance where it enters."""
        camera = (origins * directions).sum(dim=1, keepdim=True)
        closest = origins - camera * directions
        reach = closest.norm(dim=1, keepdim=True).clamp(min=math.sqrt(3))
        entries = (-self.extent - closest * directions.sign()) / directions.abs()
        enter = torch.maximum(entries.amax(dim=1, keepdim=True), camera + self.layout.near)
        warped = enter.sign() * (2 * reach - reach**2 / enter.abs())
        return closest, reach, torch.where(enter.abs() <= reach, enter, warped)

    def trace(self, origins, directions, first=None, spacing=None, recipe=None):
        """Return each step's weight, colour and warped distance. By default steps are centred."""
        closest, reach, enter = self.course(origins, directions)
        if first is None:
            spacing = self.layout.step * reach / math.sqrt(3)
            first = enter + spacing / 2
        s = first + spacing * torch.arange(int((4 * reach / spacing).max()) + 1)
        u = torch.where(s.abs() <= reach, s, s.sign() * reach**2 / (2 * reach - s.abs()))
        points = closest[:, None] + u[..., None] * directions[:, None]
        kept = self.is_occupied(points) & (s.abs() < 2 * reach)
        densities, colours = torch.zeros_like(s), torch.zeros_like(points)
        densities[kept], colours[kept] = self.evaluate(
            points[kept], directions[:, None].expand_as(points)[kept]
        )
        depths = torch.where(kept, densities * spacing * (u / reach).square().clamp(1, 1e12), 0)
        if recipe:
            # The values stay, and the gradients change as the recipe says.
            from_camera = u - (origins * directions).sum(dim=1, keepdim=True)
            scale = (from_camera / recipe["full_gradient_distance"]).square().clamp(max=1)
            boost = (recipe["min_gradient_depth"] / depths.detach()).clamp(1, 1e100)
            depths.register_hook(lambda slope: scale * torch.where(slope < 0, boost * slope, slope))
            colours = colours.detach() + scale[..., None] * (colours - colours.detach())
        reaching = (depths - depths.cumsum(dim=1)).exp()
        weights = reaching * -torch.expm1(-depths) * (reaching >= self.layout.min_transmittance)
        return weights, colours, s

    def render(self, origins, directions):
        """Return colours times alpha, and alpha, for rays in the scene's own coordinates."""
        inner = (torch.tensor(origins) - torch.tensor(self.bounds.centre)) / self.bounds.radius
        with torch.no_grad():
            weights, colours, _ = self.trace(inner.double(), torch.tensor(directions).double())
        drawn = np.c_[(weights[..., None] * colours).sum(dim=1), weights.sum(dim=1)]
        return drawn + (1 - drawn[:, 3:]) * self.layout.backdrop

    def losses(self, rays, recipe):
        """Return the loss and the mean squared error of rays as the trainer has drawn them."""
        given = {name: torch.tensor(rays[name].astype(np.float64)) for name in rays.dtype.names}
        origins = given["closest"] + given["camera"] * given["direction"]
        weights, colours, s = self.trace(
            origins,
            given["direction"],
            given["first"],
            given["spacing"],
            recipe,
        )
        pixels, background = given["pixel"] / 255, given["background"][:, :3] / 255
        targets = torch.lerp(background, pixels[:, :3], pixels[:, 3:])
        clear = 1 - weights.sum(dim=1, keepdim=True)
        drawn = (weights[..., None] * colours).sum(dim=1) + clear * background
        huber = 2 * torch.nn.functional.huber_loss(drawn, targets, delta=recipe["huber_limit"])
        pairs = weights[:, :, None] * weights[:, None] * (s[:, :, None] - s[:, None]).abs()
        distortion = pairs.sum() / len(pairs)
        return huber + recipe["distortion_weight"] * distortion, (drawn - targets).square().mean()
