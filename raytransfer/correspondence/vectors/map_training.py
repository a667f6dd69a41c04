"""Training a map of sensors under the paper's losses.

The model loss trains the encoder, and finds the noise in the target's sensors. The cycle and Q
losses train the denoiser: a source state that makes the round trip, and picks up that noise, must
come back as it was, and get the same output from the agent.
"""

from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.correspondence import losses
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.soap import Average, Soap, falling
from raytransfer.correspondence.vectors.likelihood import MapFit
from raytransfer.correspondence.vectors.networks import AffineAndResidual, SensorMap
from raytransfer.correspondence.vectors.source_view import JITTER
from raytransfer.correspondence.vectors.transitions import Transitions

# A map has few numbers, and their curvature changes quickly.
EIGEN_EVERY = 10


def train_briefly(
    fit: MapFit,
    updates: int,
    rate: float,
    played: Transitions | None = None,
    average: Average | None = None,
) -> float:
    """Train by the model loss and the moments alone, and give the loss that is reached."""
    optimiser, batch = Soap(fit.trained(), EIGEN_EVERY, average), fit.settings.batch
    for update in range(updates):
        terms = fit.terms(fit.random.sample(batch), played and played.sample(batch))
        optimiser.descend(terms["model"] + terms["moments"], falling(rate, update / updates))
    return fit.judged(played)


def _noisy(states: Tensor, noise: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(noise + JITTER**2 * torch.eye(len(noise)))[0]
    return states + torch.randn_like(states) @ root.T


class MapTrainer:
    """Trains `fit` in place. Draws follow torch's global seed.

    Args:
        fit: The map, and the noise.
        agent: None if it has no gradients, and so gives no Q loss.
        weights: Those of eq. 8.
        average: Makes gradients the same on all workers.
    """

    def __init__(
        self, fit: MapFit, agent: nn.Module | None, weights: dict[str, float], average: Average
    ) -> None:
        self.fit, self.agent, self.weights = fit, agent, weights
        self._optimiser = Soap(fit.trained(), EIGEN_EVERY, average)
        self._denoising = Soap(fit.to_source.denoiser.residual.parameters(), average=average)
        if agent:
            with torch.no_grad():
                outputs = agent(fit.source.agent.states[::10, None])
            # Action values move together, and only their differences choose the action.
            centre = outputs.mean(dim=0 if fit.continuous else 1, keepdim=True)
            self._output_unit = float((outputs - centre).abs().mean()) or 1.0

    def parts(self) -> list[Any]:
        """Its optimisers."""
        return [self._optimiser, self._denoising]

    def step(self, played: Transitions | None, batch: int, rate: float) -> dict[str, Tensor]:
        """One update. Gives each term, and their `total`."""
        fit, weights = self.fit, self.weights
        terms = fit.terms(fit.random.sample(batch), played and played.sample(batch))
        total = terms["moments"] + weights["model"] * terms["model"]
        self._optimiser.descend(total, rate)
        terms |= {name: torch.zeros(()) for name in ("cycle", "q")}
        if is_noisy(fit) and (weights["cycle"] or (weights["q"] and self.agent)):
            terms |= self._round_trip(batch)
            denoising = weights["cycle"] * terms["cycle"] + weights["q"] * terms["q"]
            self._denoising.descend(denoising, rate)
            total = total + denoising
        return terms | {"total": total}

    def _round_trip(self, batch: int) -> dict[str, Tensor]:
        fit, source = self.fit, self.fit.source
        drawn = source.agent.sample(batch).states, source.random.sample(batch // 8 + 1).states
        states = source.standard(torch.cat(drawn))
        # The agent strays further in a noisy target than it does at home.
        spread = source.agent_prior.covariance.diagonal().sqrt()
        states += fit.settings.straying * spread * torch.randn_like(states)
        noisy = _noisy(states, _set_wiener(fit, fit.to_source))
        denoiser = fit.to_source.denoiser
        denoiser.is_affine = False
        padded = torch.zeros(len(noisy), len(source.mean)).index_copy(1, source.varying, noisy)
        cycled = denoiser(padded)[:, source.varying]
        terms = {"cycle": functional.l1_loss(cycled, states)}
        if self.agent and self.weights["q"]:
            both = (source.raw(each)[:, None] for each in (states, cycled))
            terms["q"] = losses.q_loss(self._preferences, *both) / self._output_unit
        return terms

    def _preferences(self, states: Tensor) -> Tensor:
        outputs = cast(nn.Module, self.agent)(states)
        return outputs if self.fit.continuous else outputs - outputs.mean(dim=1, keepdim=True)


def is_noisy(fit: MapFit) -> bool:
    return bool(fit.noise().detach().diagonal().mean().sqrt() > fit.settings.least_noise)


@torch.no_grad()
def as_pair(fit: MapFit) -> Correspondence:
    """The map of sensors as it stands. The way back is the affine map with the least cycle loss."""
    states = fit.random.states[:, None]
    shapes = (1, len(fit.source.mean)), tuple(states.shape[1:])
    if fit.sensors_are_fixed and not is_noisy(fit):
        return Correspondence.unchanged(shapes[0])
    pair = Correspondence(*shapes, "sensors")
    pair.to_source = to_source = deepcopy(fit.to_source)
    if is_noisy(fit):
        _set_wiener(fit, to_source)
    else:
        to_source.denoiser = AffineAndResidual(shapes[0][1], shapes[0][1])
    mapped, back = to_source(states)[:, 0].double().numpy(), cast(SensorMap, pair.to_target).encoder
    solved = np.linalg.lstsq(np.c_[mapped, np.ones(len(mapped))], states[:, 0].numpy(), 1e-7)[0]
    back.matrix.copy_(torch.tensor(solved[:-1]))
    back.offset.copy_(torch.tensor(solved[-1]))
    return pair.eval()


@torch.no_grad()
def _set_wiener(fit: MapFit, to_source: SensorMap) -> Tensor:
    """Make the denoiser's affine part the best for the agent's states. Gives the noise."""
    prior, varying, noise = fit.source.agent_prior, fit.source.varying, fit.noise()
    matrix = prior.denoising(noise)[0]
    to_source.denoiser.matrix.zero_()[varying[:, None], varying] = matrix
    to_source.denoiser.offset[varying] = prior.mean - prior.mean @ matrix
    return noise
