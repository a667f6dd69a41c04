"""The numbers that tune the `auto` method. A run saves them in its settings.json."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AutoSettings:
    # Which sources fit the target.
    fitting_sources: int = 20
    """The most sources considered in a round, in order of Bellman residual."""
    unexplained_share: float = 0.5
    """A source fits if its residual is under this share of the variance of its values."""

    # Probes: a few episodes of learning from a copy of one source's values.
    probe_pool: int = 10
    """Only this many of the best-fitting sources can be probed."""
    probes_per_round: int = 3
    """The most sources probed between two stretches of learning."""
    probe_episodes: int = 3
    """Episodes in a probe. Their median return decides whether the source is adopted."""
    short_episode: int = 300
    """Steps after which a probe's episode, or the very first episode, is cut short."""
    shortfall_share: float = 0.25
    """A source has mispredicted an episode once its TD errors have taken away this share of the
    gain that it predicted."""
    grace: float = 1.0
    """That episode then goes on for this multiple of its steps, in case a reward is near."""
    retry_cost: float = 0.5
    """A probe may be repeated only if its last episode was cut short, and lost less than this
    share of the gain that the source predicted."""
    retry_growth: float = 2.0
    """It is repeated once the episodes so far have grown by this factor."""

    # What probes may cost.
    first_probe_steps: int = 900
    """Steps that probes may take from the start."""
    probe_step_share: float = 0.25
    """They may also take this share of all steps so far."""
    first_probe_failures: int = 20
    """Return that probes may lose from the start, counted in episodes that gain nothing."""
    probe_regret_share: float = 0.15
    """They may also lose this share of the regret so far, against the source's predicted return."""

    # Adopting a source's values.
    clear_gain: float = 0.25
    """A source must beat the learner's returns by this share of their magnitude."""
    recent_episodes: int = 10
    """Returns are judged over this many episodes. An adopted source is dropped if their mean
    falls below what the learner earned without it."""

    # The action prior, for tables.
    penalty_share: float = 0.25
    """An action is penalised if the sources' median value for it is negative, and below the
    state's best by this share of the range of values."""
    confirmations: int = 3
    """Penalties that must be predicted, and then met in the target, before the rest are used."""
    confirmed_share: float = 0.8
    """Of the penalised actions tried in the target, the share that must have been penalised."""
    stall_growth: float = 1.5
    """The prior is withdrawn from a failing learner that has tried no new action while its steps
    have grown by this factor."""


@dataclass(frozen=True)
class AutoDQNSettings:
    probe_share: float = 0.05
    """Of `dqn.steps`: the most that goes on random play and on racing the sources."""
    random_steps: int = 1_000
    """The most random steps, on which the sources' values are compared."""
    rate_share: float = 0.3
    """Of `dqn.learning_rate`, for adopted weights. The whole rate would wreck them at first."""


AUTO, AUTO_DQN = AutoSettings(), AutoDQNSettings()
