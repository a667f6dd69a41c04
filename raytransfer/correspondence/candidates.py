"""The last stage: which map, if any, does better in the target than the unchanged agent."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete

from raytransfer.agents.modules import as_policy
from raytransfer.analysis.verdict import unplayed_verdict
from raytransfer.correspondence.actions.actuators import ActuatorMap
from raytransfer.correspondence.actions.effects import ActionMatch, match_actions
from raytransfer.correspondence.actions.equivalent import settle_equivalents
from raytransfer.correspondence.examples import example_frames
from raytransfer.correspondence.method import Diagnosis, Method, Start
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.rewards import pays_alike
from raytransfer.correspondence.selection import Race
from raytransfer.correspondence.training import Trained
from raytransfer.errors import DivergedError
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Policy
from raytransfer.tasks.seeds import derive_seed

UNCHANGED, ACTIONS_ALONE = "unchanged", "actions"


@dataclass(frozen=True)
class Selection:
    """What a transfer ends with."""

    pair: Correspondence
    kept: str
    """Which candidate it is: `unchanged`, `actions` alone, the `start`, or a `trained` map."""
    target_steps: int
    reward_scale: float | None = 1.0
    """The factor from the source's rewards to the target's; None if they are unrelated."""
    verdict: dict[str, Any] = field(default_factory=dict)
    """As far as selection can tell. Final scores, if they are taken, have the last word."""
    returns: dict[str, list[float]] = field(default_factory=dict)
    """Of each candidate's episodes."""
    update: int | None = None
    """Of a trained map."""
    diagnosis: Diagnosis = field(default_factory=lambda: Diagnosis([], {}))
    """Of the best map, whether or not it was kept."""


class _Candidate(NamedTuple):
    pair: Correspondence
    kind: str
    update: int | None = None
    match: ActionMatch | None = None
    """Where its actions came from, if they may yet be told apart by play."""


def select_map(
    method: Method,
    start: Start,
    trained: Trained,
    problem: Problem,
    target: Task,
    budget: int,
    seed: int,
) -> Selection:
    """Race the candidates for at most `budget` steps. The unchanged agent has the first claim."""
    maps = _maps(method, start, trained, problem)
    candidates = _simplest_first(maps, start, method, problem)
    # Training leaves out the plain map only if its own episodes showed corrections to be better.
    favours_maps = all(each.pair.correction for each in maps.values())
    contest = _Contest(candidates, method, problem, target, budget, seed, favours_maps)
    name = contest.decide(start.looks_unchanged)
    winner, race = contest.candidates[name], contest.race
    if race.returns[name]:
        verdict = race.verdict(name, UNCHANGED)
    else:
        verdict = unplayed_verdict(start.resemblance, name == UNCHANGED)
    shown = winner.pair if winner.kind != UNCHANGED else next(iter(maps.values())).pair
    scale, random = race.reward_scale, problem.random
    if scale and scale != 1 and target.continuous:
        scale = (
            1.0 if pays_alike(random.source, random.target, as_policy(shown.to_source)) else scale
        )
    return Selection(
        winner.pair,
        winner.kind,
        target.steps,
        scale,
        verdict,
        {name: returns for name, returns in race.returns.items() if returns},
        winner.update,
        _diagnosis(shown, method, problem, target.layout.colours),
    )


def _maps(
    method: Method, start: Start, trained: Trained, problem: Problem
) -> dict[str, _Candidate]:
    """The method's finalists: its start, then its trained maps, the latest first."""
    maps = {"start": _Candidate(start.pair, "start")} if method.plays_untrained else {}
    for update in sorted(trained.maps, reverse=True):
        maps[f"update {update}"] = _Candidate(trained.maps[update], "trained", update)
    if not maps:
        raise DivergedError("the correspondence diverged; lower correspondence.learning_rate")
    pairs = {name: each.pair for name, each in maps.items()}
    return {name: maps[name] for name in method.finalists(pairs, start, problem)}


def _simplest_first(
    maps: dict[str, _Candidate], start: Start, method: Method, problem: Problem
) -> dict[str, _Candidate]:
    """The unchanged agent, its actions alone mapped, then each map without and with its actions."""
    random, candidates = problem.random, {}
    source_actions, target_actions = random.action_counts
    shape = random.source.background.shape
    if shape == random.target.background.shape and not method.config.always_map:
        maps = {UNCHANGED: _Candidate(Correspondence.unchanged(shape), UNCHANGED), **maps}
    for name, each in maps.items():
        if each.pair.changes_nothing and name != UNCHANGED and UNCHANGED in maps:
            continue
        # Its actions were learned with it, and cannot be changed apart from it.
        if random.target.continuous or each.pair.correction or each.pair.delay:
            if name != UNCHANGED or source_actions == target_actions:
                candidates[name] = each if each.pair.maps_states else _named(each)
            continue
        plain = each._replace(pair=each.pair.with_actions(None))
        # Effects are read off the source's own frames, which a changed view does not show.
        is_hidden = name == UNCHANGED and random.target.pixels and not start.looks_unchanged
        if is_hidden or not method.maps_actions:
            if source_actions == target_actions:
                candidates[name] = plain
            continue
        # A trained map shows the actions' effects more cleanly than its start did.
        match = match_actions(random, each.pair.to_source, method.settings.actions)
        if match.action_map.is_identity(source_actions):
            candidates[name] = plain._replace(match=match)
            continue
        if source_actions == target_actions:
            candidates[name] = plain
        candidates[f"{name}, actions mapped"] = _with_actions(each, match)
    return candidates


def _named(candidate: _Candidate) -> _Candidate:
    """One that leaves the states as they are."""
    pair = candidate.pair
    is_simple = pair.action_map and not (pair.correction or pair.delay)
    return candidate._replace(kind=ACTIONS_ALONE) if is_simple else candidate


def _with_actions(candidate: _Candidate, match: ActionMatch) -> _Candidate:
    kind = ACTIONS_ALONE if candidate.kind == UNCHANGED else candidate.kind
    pair = candidate.pair.with_actions(match.action_map)
    return candidate._replace(pair=pair, kind=kind, match=match)


class _Contest:
    def __init__(
        self,
        candidates: dict[str, _Candidate],
        method: Method,
        problem: Problem,
        target: Task,
        budget: int,
        seed: int,
        favours_maps: bool,
    ) -> None:
        self._favours_maps = favours_maps
        self.candidates, self._settings, self._agent = candidates, method.settings, problem.agent
        self._target, self._end, self._seed = target, target.steps + budget, seed
        self.race = Race(target, problem, method.settings.selection, budget, seed)

    def decide(self, looks_unchanged: bool) -> str:
        """The winner's name. Equivalent actions take much play, so they wait for a first race."""
        is_decided = False
        if any(each.match and each.match.equivalent for each in self.candidates.values()):
            share, least = self._settings.selection.share_before_equivalents, 4 * self.race.horizon
            self._run(max(int(share * self._left), min(least, self._left)))
            is_decided = self._settle_equivalents()
        if not is_decided:
            self._run(self._left)
        if not any(self.race.returns.values()):
            return self._without_play(looks_unchanged)
        return self._winner()

    @property
    def _left(self) -> int:
        return self._end - self._target.steps

    def _policy(self, pair: Correspondence) -> Policy:
        return as_policy(pair.adapted(self._agent))

    def _run(self, budget: int) -> None:
        policies = {name: self._policy(each.pair) for name, each in self.candidates.items()}
        self.race.run(policies, budget)

    def _winner(self) -> str:
        mapped = [name for name in self.candidates if name != UNCHANGED]
        unchanged = [UNCHANGED] if UNCHANGED in self.candidates else []
        return self.race.winner(unchanged, mapped, self._favours_maps)

    def _without_play(self, looks_unchanged: bool) -> str:
        """The first candidate with the states and actions that the recording suggests."""
        matched = [name for name, each in self.candidates.items() if each.match] or self.candidates
        for name in matched:
            if (self.candidates[name].kind in (UNCHANGED, ACTIONS_ALONE)) == looks_unchanged:
                return name
        return next(iter(matched))

    def _settle_equivalents(self) -> bool:
        """Tell them apart under the best map that has any. Gives whether the race is over."""
        winner = self._winner()
        if winner == UNCHANGED and self.race.is_good_enough(UNCHANGED):
            return True
        name = self.race.best([name for name, each in self.candidates.items() if each.match])
        leader, has_won = self.candidates[name], name == winner != UNCHANGED
        if not (leader.match and leader.match.equivalent):
            return False
        # A map that has yet to win needs steps left for that.
        budget = self._left if has_won else self._left * 2 // 3
        values = self._policy(leader.pair.with_actions(None))
        seed = derive_seed(self._seed, "equivalent actions")
        found = settle_equivalents(
            self._target,
            values,
            leader.match,
            budget,
            seed,
            self._settings.actions,
            self._agent.gives_values,
        )
        if found != leader.match.action_map:
            settled = _with_actions(leader, leader.match._replace(action_map=found))
            self.candidates[name if has_won else f"{name}, equivalent actions mapped"] = settled
        return has_won


def _diagnosis(pair: Correspondence, method: Method, problem: Problem, colours: int) -> Diagnosis:
    changes, arrays = method.diagnose(pair, problem) if pair.maps_states else ([], {})
    own, theirs = problem.random.source_actions, problem.random.target_actions
    if isinstance(pair.action_map, ActuatorMap):
        changes = changes + pair.action_map.describe()
    elif pair.action_map and isinstance(own, Discrete) and isinstance(theirs, Discrete):
        changes = changes + pair.action_map.describe(int(own.n), int(own.start), int(theirs.start))
    if pair.delay:
        changes = [*changes, f"a {pair.delay}-step delay"]
    if pair.correction:
        changes = [*changes, "the agent's actions need correcting, as under other physics"]
    if problem.random.target.pixels:
        examples = example_frames(pair, problem.random)
        arrays = arrays | {name: state[-colours:] for name, state in examples.items()}
    return Diagnosis(changes, arrays)
