"""How brightness in one task looks in another: a curve for each pixel.

Images are differences from the background, (n, channels, height, width). A curve is linear
between a few knots. It may vary with the two backgrounds, as under a texture or an overlay, and
smoothly with the place.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytransfer.correspondence.frames.camera import pixel_grid

KNOTS = (0.0, 0.1, 0.3, 0.6)
BACKGROUND_LEVELS = 6
# Penalties, as shares of the evidence, on bending a curve and on varying it between pixels.
BEND_PENALTY = 1e-4
VARIETY_PENALTY = 3e-4


class Appearance(nn.Module):
    mix: Tensor
    knots: Tensor
    slopes: Tensor

    def __init__(self, channels: int, size: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mix", torch.eye(channels))
        self.register_buffer("knots", torch.tensor(KNOTS))
        self.register_buffer("slopes", torch.zeros(2 * len(KNOTS), channels, *size))
        self.slopes[0] = 1

    def forward(self, images: Tensor) -> Tensor:
        shown = torch.zeros_like(images)
        for piece, slope in zip(self._pieces(images), self.slopes, strict=True):
            shown.addcmul_(piece, slope)
        return shown

    def fit(
        self, inputs: Tensor, outputs: Tensor, weights: Tensor, backgrounds: Sequence[Tensor]
    ) -> Tensor:
        """Weighted least squares. Gives each pixel's constant, which belongs in the background."""
        if len(self.mix) > 1:
            rows, wanted = (x.movedim(1, -1).flatten(0, 2) for x in (inputs, outputs * weights))
            gram = rows.T @ (inputs * weights).movedim(1, -1).flatten(0, 2)
            ridge = 1e-3 * gram.trace() * torch.eye(len(gram)) + 1e-6
            self.mix.copy_(torch.linalg.lstsq(gram + ridge, rows.T @ wanted).solution.T)
        peak = typical_peak(self._mixed(inputs))
        self.knots.copy_(peak * torch.tensor(KNOTS))
        moments = self._moments(inputs, outputs, weights).double()
        means = moments[..., 0, 1:] / moments[..., 0, :1].clamp(min=1e-6)
        centred = moments[..., 1:, 1:] - moments[..., 1:, :1] * means[..., None, :]
        for channel, each in enumerate(centred):
            contexts = _contexts([background[channel] for background in backgrounds]).double()
            slopes = _solve(each[:, :-1, :-1], each[:, :-1, -1], contexts)
            self.slopes[:, channel] = slopes.T.reshape(-1, *inputs.shape[2:])
        explained = (means[..., :-1] * self.slopes.flatten(2).permute(1, 2, 0)).sum(dim=-1)
        return (means[..., -1] - explained).float().view(inputs.shape[1:])

    def _mixed(self, images: Tensor) -> Tensor:
        return torch.einsum("oc,nchw->nohw", self.mix, images) if len(self.mix) > 1 else images

    def _pieces(self, images: Tensor) -> list[Tensor]:
        """The level itself, its size, and what lies beyond each further knot."""
        levels = self._mixed(images)
        beyond = [(side - knot).relu_() for side in (levels, -levels) for knot in self.knots[1:]]
        return [levels, levels.abs(), *beyond]

    def _moments(self, inputs: Tensor, outputs: Tensor, weights: Tensor) -> Tensor:
        """Each pixel's sums of products of 1, the pieces and the output."""
        total = torch.zeros(())
        parts = (each.split(32) for each in (inputs, outputs, weights))
        for part, wanted, weight in zip(*parts, strict=True):
            columns = torch.stack([torch.ones_like(part), *self._pieces(part), wanted])
            columns = (columns * weight.sqrt()).flatten(3).permute(2, 3, 0, 1).contiguous()
            total = total + columns @ columns.mT
        return total


def typical_peak(images: Tensor) -> float:
    """The largest size in a usual image."""
    peaks = images.abs().flatten(1).amax(dim=1)
    return max(float(peaks.quantile(0.75)), 1.0)


def _contexts(backgrounds: Sequence[Tensor]) -> Tensor:
    """What a pixel's curve may depend on: (pixels, contexts)."""
    x, y = pixel_grid(backgrounds[0].shape).flatten(0, 1).T
    columns = [x, y, x * x, x * y, y * y]
    columns = [torch.ones_like(x), *(0.1 * column for column in columns)]
    for background in backgrounds:
        levels = (background.flatten() - background.median()) / 128
        steps = torch.linspace(levels.min(), levels.max(), BACKGROUND_LEVELS)
        columns += [levels, *((1 - 5 * (levels - step).abs()).relu() / 2 for step in steps)]
    return torch.stack(columns, dim=1)


def _solve(grams: Tensor, pulls: Tensor, contexts: Tensor) -> Tensor:
    """Slopes, (pixels, pieces), that are linear in the contexts."""
    pieces, count = pulls.shape[1], contexts.shape[1]
    pairs = (contexts[:, :, None] * contexts[:, None]).flatten(1)
    matrix = (grams.flatten(1).T @ pairs).view(pieces, pieces, count, count)
    matrix = matrix.transpose(1, 2).reshape(pieces * count, -1)
    penalties = torch.full((pieces, count), VARIETY_PENALTY, dtype=torch.double)
    penalties[:, 0], penalties[0, 0] = BEND_PENALTY, 1e-9
    ridge = penalties.flatten() * (matrix[0, 0] + 1e-6)
    solution = torch.linalg.solve(matrix + ridge.diag(), (pulls.T @ contexts).flatten())
    return contexts @ solution.view(pieces, count).T
