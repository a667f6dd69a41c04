"""How brightness in one task looks in another: a curve for each pixel.

Images are differences from the background, (n, channels, height, width). A curve is linear
between a few knots. It may vary with the two backgrounds, as under a texture or an overlay, and
smoothly with the place.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytransfer.correspondence.frames.images import pixel_grid
from raytransfer.correspondence.frames.settings import AppearanceSettings

# Where a curve bends, on either side of zero, as shares of a usual image's peak.
KNOTS = (0.0, 0.1, 0.3, 0.6)


class Appearance(nn.Module):
    """Mixes an image's channels, then applies each pixel's curve. It starts as the identity."""

    mix: Tensor
    knots: Tensor
    slopes: Tensor
    """(pieces, channels, height, width): the weight of each of `_pieces` in each pixel's curve."""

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
        self,
        inputs: Tensor,
        outputs: Tensor,
        weights: Tensor,
        backgrounds: Sequence[Tensor],
        settings: AppearanceSettings,
    ) -> Tensor:
        """Fit `inputs` to `outputs` by weighted least squares.

        `backgrounds` are the two tasks', each (channels, height, width). The result has that shape
        too. It is each pixel's intercept, which the caller should add to the output's background.
        """
        if len(self.mix) > 1:
            rows, wanted = (x.movedim(1, -1).flatten(0, 2) for x in (inputs, outputs * weights))
            gram = rows.T @ (inputs * weights).movedim(1, -1).flatten(0, 2)
            ridge = settings.mix_penalty * gram.trace() * torch.eye(len(gram)) + 1e-6
            # The default driver's last digits differ from call to call.
            mix = torch.linalg.lstsq(gram + ridge, rows.T @ wanted, driver="gelsd").solution
            self.mix.copy_(mix.T)
        peak = typical_peak(self._mixed(inputs))
        self.knots.copy_(peak * torch.tensor(KNOTS))
        moments = self._moments(inputs, outputs, weights).double()
        means = moments[..., 0, 1:] / moments[..., 0, :1].clamp(min=1e-6)
        centred = moments[..., 1:, 1:] - moments[..., 1:, :1] * means[..., None, :]
        for channel, each in enumerate(centred):
            levels = [background[channel] for background in backgrounds]
            features = _pixel_features(levels, settings.background_levels).double()
            slopes = _solve(each[:, :-1, :-1], each[:, :-1, -1], features, settings)
            self.slopes[:, channel] = slopes.T.reshape(-1, *inputs.shape[2:])
        explained = (means[..., :-1] * self.slopes.flatten(2).permute(1, 2, 0)).sum(dim=-1)
        return (means[..., -1] - explained).float().view(inputs.shape[1:])

    def _mixed(self, images: Tensor) -> Tensor:
        return torch.einsum("oc,nchw->nohw", self.mix, images) if len(self.mix) > 1 else images

    def _pieces(self, images: Tensor) -> list[Tensor]:
        """A curve's basis: the level, its absolute value, and its excess over each further knot."""
        levels = self._mixed(images)
        beyond = [(side - knot).relu_() for side in (levels, -levels) for knot in self.knots[1:]]
        return [levels, levels.abs(), *beyond]

    def _moments(self, inputs: Tensor, outputs: Tensor, weights: Tensor) -> Tensor:
        """The weighted Gram matrix of (1, *pieces, output): (channels, pixels, terms, terms)."""
        total = torch.zeros(())
        parts = (each.split(32) for each in (inputs, outputs, weights))
        for part, wanted, weight in zip(*parts, strict=True):
            columns = torch.stack([torch.ones_like(part), *self._pieces(part), wanted])
            columns = (columns * weight.sqrt()).flatten(3).permute(2, 3, 0, 1).contiguous()
            total = total + columns @ columns.mT
        return total


def typical_peak(images: Tensor) -> float:
    """The upper quartile of the images' largest absolute values, and at least 1."""
    peaks = images.abs().flatten(1).amax(dim=1)
    return max(float(peaks.quantile(0.75)), 1.0)


def _pixel_features(backgrounds: Sequence[Tensor], count: int) -> Tensor:
    """What a pixel's curve may depend on: (pixels, features).

    They are a quadratic in its position and, for each background, its level there and its nearness
    to each of `count` evenly spaced levels.
    """
    x, y = pixel_grid(backgrounds[0].shape).flatten(0, 1).T
    columns = [x, y, x * x, x * y, y * y]
    columns = [torch.ones_like(x), *(0.1 * column for column in columns)]
    for background in backgrounds:
        levels = (background.flatten() - background.median()) / 128
        steps = torch.linspace(levels.min(), levels.max(), count)
        columns += [levels, *((1 - 5 * (levels - step).abs()).relu() / 2 for step in steps)]
    return torch.stack(columns, dim=1)


def _solve(
    grams: Tensor, targets: Tensor, features: Tensor, settings: AppearanceSettings
) -> Tensor:
    """Slopes, (pixels, pieces), that are linear in the pixels' features, by ridge regression.

    Each pixel's normal equations are `grams`, (pixels, pieces, pieces), and `targets`.
    """
    pieces, count = targets.shape[1], features.shape[1]
    pairs = (features[:, :, None] * features[:, None]).flatten(1)
    matrix = (grams.flatten(1).T @ pairs).view(pieces, pieces, count, count)
    matrix = matrix.transpose(1, 2).reshape(pieces * count, -1)
    penalties = torch.full((pieces, count), settings.variety_penalty, dtype=torch.double)
    penalties[:, 0], penalties[0, 0] = settings.bend_penalty, 1e-9
    ridge = penalties.flatten() * (matrix[0, 0] + 1e-6)
    solution = torch.linalg.solve(matrix + ridge.diag(), (targets.T @ features).flatten())
    return features @ solution.view(pieces, count).T
