"""Eq. 7 as a likelihood: how probable the source's model finds the mapped target's steps.

The paper's L1 form has two faults on vectors. A map lowers it by shrinking every state, and noise
in the sensors biases it. So the errors are weighed against those that the model expects of itself
and of the noise, and the map is charged for the volume that it loses, as in a normalising flow.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.moments import Affine, whitening
from raytransfer.correspondence.vectors.networks import SensorMap
from raytransfer.correspondence.vectors.settings import LikelihoodSettings
from raytransfer.correspondence.vectors.source_view import JITTER, Prior, SourceView
from raytransfer.correspondence.vectors.transitions import Transitions, spread

# Logarithms of noise levels are this many times their parameters, to cross decades quickly.
LOG_PACE = 8.0
# Of the finite differences that give a nonlinear map's slopes, in whitened units.
NUDGE = 0.03
SLOPE_STATES = 48


class MapFit(nn.Module):
    """A map of sensors and actions, and the noise in the target's sensors, as they are trained.

    Args:
        source: The source's model and statistics.
        random: The target's random play.
        sensors: The map of sensors to start from.
        actions: (target actions, source actions). For Box actions, the map between standardised
            actions to start from, whose zeros stay zero. Otherwise what each performs, one-hot.
        continuous: Whether actions are a Box's.
        settings: The tunable numbers.
    """

    action_mask: Tensor

    def __init__(
        self,
        source: SourceView,
        random: Transitions,
        sensors: Affine,
        actions: np.ndarray,
        continuous: bool,
        settings: LikelihoodSettings,
    ) -> None:
        super().__init__()
        self.source, self.random, self.settings = source, random, settings
        self.continuous, self.sensors_are_fixed = continuous, False
        self.to_source = _sensor_map(source, random.states, sensors)
        self.actions = nn.Parameter(torch.tensor(actions, dtype=torch.float32), continuous)
        self.register_buffer("action_mask", self.actions.detach() != 0)
        self.action_offset = nn.Parameter(torch.zeros(actions.shape[1]), continuous)
        size = len(source.varying)
        # Noise may come before the sensors are mixed, or after.
        self.noise_before = nn.Parameter(torch.zeros(size))
        self.noise_after = nn.Parameter(torch.zeros(random.states.shape[1]))
        self.mismatch = nn.Parameter(torch.zeros(size + 1))
        """How far the target's own dynamics and rewards are from the model's."""
        self._target_spread = spread(random.states)
        self._first_states = random.states[random.first][: settings.batch]
        self._action_units = [
            (steps.actions.mean(dim=0), spread(steps.actions)) for steps in (random, source.random)
        ]

    def get_extra_state(self) -> bool:
        return self.sensors_are_fixed

    def set_extra_state(self, state: bool) -> None:
        self.sensors_are_fixed = state

    def trained(self) -> list[nn.Parameter]:
        """The parameters that its loss trains, as things stand."""
        encoder = self.to_source.encoder
        chosen = [self.noise_before, self.noise_after, self.mismatch]
        if self.continuous:
            chosen += [self.actions, self.action_offset]
        if not self.sensors_are_fixed:
            chosen += [encoder.matrix, encoder.offset]
        return chosen + ([] if encoder.is_affine else list(encoder.residual.parameters()))

    def encoded(self, states: Tensor) -> Tensor:
        """The source's standardised sensors, still noisy."""
        return self.to_source.encoder(self.to_source.whitened(states))[:, self.source.varying]

    def performs(self) -> tuple[Tensor, Tensor]:
        """The matrix and the offset from the target's actions to the source's."""
        if not self.continuous:
            return self.actions, self.action_offset
        (mean, scale), (own_mean, own_scale) = self._action_units
        matrix = self.actions * self.action_mask / scale[:, None] * own_scale
        return matrix, own_mean + self.action_offset * own_scale - mean @ matrix

    def keeps_actions(self) -> bool:
        """Whether each of the target's actions performs its namesake, or very nearly."""
        rows, columns = self.actions.shape
        matrix, offset = self.performs()
        gap = (matrix - torch.eye(rows, columns)).abs().max()
        shift = (offset / self._action_units[1][1]).abs().max()
        return rows == columns and bool(max(gap, shift) < self.settings.same_actions_within)

    def noise(self) -> Tensor:
        """Its covariance, in the source's standardised sensors."""
        before, after = (
            self.settings.first_noise * (LOG_PACE * each).exp()
            for each in (self.noise_before, self.noise_after)
        )
        matrix = self.to_source.whitening @ self.to_source.encoder.matrix[:, self.source.varying]
        carried = (after * self._target_spread)[:, None] * matrix
        return carried.T @ carried + torch.diag(before.square())

    def terms(self, random: Transitions, played: Transitions | None = None) -> dict[str, Tensor]:
        """`model` and `moments`, in nats for each sensor, on random steps and the agent's."""
        groups = [(random, self.source.random_prior)]
        if played is not None:
            groups.append((played, self.source.agent_prior))
        noise, losses, encoded = self.noise(), [], []
        for steps, prior in groups:
            states, after = self.encoded(torch.cat([steps.states, steps.next_states])).chunk(2)
            surprise = self._surprise(steps, states, after, prior, noise)
            losses.append(surprise - self._log_volume(steps.next_states))
            encoded.append(states)
        return {
            "model": torch.stack(losses).mean() / len(noise),
            "moments": self._moment_gaps(encoded[0], noise) / len(noise),
        }

    def model_of_target(self) -> VectorModel:
        """The source's model, taking the target's actions."""
        matrix, offset = (each.detach() for each in self.performs())
        return self.source.model.taking(matrix, offset, self.random.actions)

    def _log_volume(self, states: Tensor) -> Tensor:
        """The mean log of the factor by which the encoder stretches volumes, near `states`."""
        encoder, varying = self.to_source.encoder, self.source.varying
        rank = int(self.to_source.whitening.any(dim=0).sum())
        slopes = encoder.matrix[:rank, varying]
        if encoder.is_affine:
            return _log_volumes(slopes)
        # A few states are enough in training, where each update draws others.
        count = SLOPE_STATES if torch.is_grad_enabled() else 10 * SLOPE_STATES
        white = self.to_source.whitened(states[:: len(states) // count + 1])[:, None]
        around = encoder(white + NUDGE * torch.eye(rank, white.shape[2]))
        volume = _log_volumes((around - encoder(white))[..., varying] / NUDGE).mean()
        if rank <= len(varying):
            return volume
        # With sensors to spare, a network could be steep in directions in which states never move.
        return torch.minimum(
            volume, _log_volumes(slopes) + self.settings.most_stretch * len(varying)
        )

    def _surprise(
        self, steps: Transitions, states: Tensor, after: Tensor, prior: Prior, noise: Tensor
    ) -> Tensor:
        """The mean negative log likelihood of the next states and rewards, under Student's t."""
        source, model, varying = self.source, self.source.model, self.source.varying
        wiener, left = prior.denoising(noise)
        clean = (states - prior.mean) @ wiener + prior.mean
        matrix, offset = self.performs()
        outcomes, expected, termination = model.predict(
            source.raw(clean), steps.actions @ matrix + offset
        )
        scale = source.scale[varying]
        errors = after - clean - outcomes[:, varying] / scale
        mismatch = self.settings.first_mismatch * (LOG_PACE * self.mismatch).exp()
        usual = model.outcome_scale[varying] / scale
        own = (expected.detach()[:, varying] / scale).square() + (mismatch[:-1] * usual).square()
        own = own + self.settings.precision**2

        # Noise correlates the errors. One triangular matrix takes that out for the whole batch.
        shared = noise + prior.dynamics.T @ left @ prior.dynamics
        typical = (shared + torch.diag(own.median(dim=0).values)).double()
        root = torch.linalg.cholesky_ex((typical + typical.T) / 2)[0]
        identity = torch.eye(len(root), dtype=root.dtype)
        apart = torch.linalg.solve_triangular(root / root.diagonal(), identity, upper=False).float()
        variances = own @ apart.T.square() + (apart @ shared * apart).sum(dim=1).clamp(min=0)
        surprise = self._student(errors @ apart.T, variances).sum(dim=1)
        if reward_scale := model.outcome_scale[-1]:
            variances = (expected.detach()[:, -1] / reward_scale).square() + mismatch[-1].square()
            surprise += self._student((steps.rewards - outcomes[:, -1]) / reward_scale, variances)
        # Where an episode ends pins the sensors that end it. The floor is for rules that changed.
        ends = torch.sigmoid(termination * (2 * steps.terminated - 1))
        return (surprise - self.settings.termination_weight * (ends + 0.01).log()).mean()

    def _student(self, errors: Tensor, variances: Tensor) -> Tensor:
        degrees = self.settings.degrees
        return (
            (degrees + 1) * (errors.square() / variances / degrees).log1p() + variances.log()
        ) / 2

    def _moment_gaps(self, random: Tensor, noise: Tensor) -> Tensor:
        """What a discriminator would see first: means and spreads, and the first states."""
        prior, first, settings = self.source.random_prior, self.source.first_states, self.settings
        wanted = prior.covariance.diagonal() + noise.diagonal().detach() + 0.01
        means = (random.mean(dim=0) - prior.mean).square() / wanted
        spreads = ((random.var(dim=0) + 0.01) / wanted).log().square() / 4
        doubt = 0.05**2 + 0.1 * (first.var(dim=0, correction=0) + noise.diagonal().detach())
        starts = (self.encoded(self._first_states).mean(dim=0) - first.mean(dim=0)).square() / doubt
        # A direction that looks like pure noise could otherwise grow without bound, and be lost.
        gaps = settings.moments_weight * (means + spreads).sum() + noise.trace()
        # With logarithms, episodes that now begin elsewhere cannot drag the map far.
        return gaps + settings.first_weight * starts.log1p().sum()

    @torch.no_grad()
    def judged(self, played: Transitions | None = None) -> float:
        """Its loss on steps spread over all that are given."""
        groups = [self.random] if played is None else [self.random, played]
        thinned = (each.at(slice(None, None, each.rows // 2_500 + 1)) for each in groups)
        total = cast(Tensor, sum(self.terms(*thinned).values()))
        return total.nan_to_num(nan=torch.inf).item()


def _log_volumes(slopes: Tensor) -> Tensor:
    """Of each matrix: the sum of the logs of its singular values."""
    gram = slopes @ slopes.mT if slopes.shape[-2] < slopes.shape[-1] else slopes.mT @ slopes
    return torch.linalg.slogdet(gram + JITTER * torch.eye(gram.shape[-1]))[1] / 2


def _sensor_map(source: SourceView, states: Tensor, start: Affine) -> SensorMap:
    network = SensorMap((1, states.shape[1]), (1, len(source.mean)))
    values = states.double().numpy()
    white, centre = whitening(values).matrix, states.mean(dim=0)
    scale = torch.where(source.scale > 0, source.scale, 1).numpy()
    # By regression, since whitening drops the sensors that repeat others.
    wanted = (start(values) - source.mean.numpy()) / scale
    inputs = np.c_[(values - centre.numpy()) @ white, np.ones(len(values))]
    solved = torch.tensor(np.linalg.lstsq(inputs, wanted)[0])
    with torch.no_grad():
        network.input.background[0] = centre
        network.output.background[0], network.output.scale[0] = source.mean, source.scale
        network.whitening.zero_()[:, : white.shape[1]] = torch.tensor(white)
        network.encoder.matrix.zero_()[: white.shape[1]] = solved[:-1]
        network.encoder.offset.copy_(solved[-1])
    return network
