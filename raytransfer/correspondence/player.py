"""Play in the target during training, for a method that learns from its own episodes."""

from contextlib import closing
from dataclasses import dataclass

from raytransfer.correspondence.worker import Worker
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import Policy, Rollout
from raytransfer.tasks.seeds import derive_seed


@dataclass(frozen=True)
class Player:
    """The first worker plays, and all get its steps. The learner keeps within `budget`."""

    _task: Task
    _worker: Worker
    budget: int

    @property
    def time_limit(self) -> int | None:
        return self._task.time_limit

    def play(
        self, policy: Policy, least: int, most: int, horizon: int, seed: int, noise: float = 0
    ) -> Memory:
        """Episodes of at most `horizon` steps, until `least` steps are taken; never over `most`."""
        episodes: list[Memory] = []
        if self._worker.rank == 0:
            with closing(Rollout(self._task.counting_from(), 1)) as rollout:
                while (steps := sum(map(len, episodes))) < min(max(least, 1), most):
                    own_seed, limit = (
                        derive_seed(seed, "episode", len(episodes)),
                        min(horizon, most - steps),
                    )
                    episodes.append(rollout.record_episode(policy, own_seed, limit, noise))
        return self._worker.share(Memory.joined(episodes) if episodes else None)
