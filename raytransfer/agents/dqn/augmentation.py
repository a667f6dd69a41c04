"""Light changes to training frames, so that an agent survives an imperfect correspondence."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_SPILL = 0.3
MAX_CONTRAST_CHANGE = 0.25
MAX_NOISE = 0.3


class Augmenter:
    """Blurs, shifts by under a pixel, scales and adds noise to (batch, planes, height, width)."""

    def __init__(self, strength: float) -> None:
        self.strength = strength
        self._noise = torch.empty(0)

    def __call__(self, foreground: Tensor) -> Tensor:
        if not self.strength:
            return foreground
        batch, planes, height, width = foreground.shape
        device = foreground.device
        # A state's own strength, so that nearly clean states stay common.
        strength = self.strength * torch.rand(batch, 1, 1, 1, device=device).sqrt()
        # Each pixel spills onto its four neighbours: unequal shares shift, equal ones blur.
        spill = MAX_SPILL * strength * torch.rand(batch, 1, 2, 2, device=device)
        taps = torch.stack([spill[..., 0], 1 - spill.sum(dim=-1), spill[..., 1]], dim=-1)
        change = 2 * torch.rand(batch, planes, 1, 1, device=device) - 1
        contrast = 1 + MAX_CONTRAST_CHANGE * strength * change
        kernels = taps[:, :, 0, :, None] * taps[:, :, 1, None, :] * contrast
        changed = functional.conv2d(
            foreground.reshape(1, -1, height, width),
            kernels.reshape(-1, 1, 3, 3),
            padding=1,
            groups=batch * planes,
        ).reshape(foreground.shape)
        sigma = MAX_NOISE * strength * torch.rand_like(strength)
        return changed.addcmul_(self._draw_noise(changed), sigma)

    def _draw_noise(self, like: Tensor) -> Tensor:
        # A random window on a fixed table: fresh normals would cost a third of an update.
        size = like.numel()
        if len(self._noise) < 2 * size:
            self._noise = torch.randn(2 * size, device=like.device)
        start = int(torch.randint(size, ()))
        return self._noise[start : start + size].view(like.shape)
