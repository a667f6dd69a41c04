"""What a map between vectors says of the target's sensors, whichever method found it."""

from typing import NamedTuple, cast

import numpy as np
import torch

from raytransfer.correspondence.batches import Batch, gather
from raytransfer.correspondence.dynamics import split_held_out
from raytransfer.correspondence.method import Diagnosis
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.permutations import describe_renumbering
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.moments import is_one_hot, spreads
from raytransfer.correspondence.vectors.settings import DiagnosisSettings


class Formula(NamedTuple):
    """A target sensor as a sum of source sensors."""

    factors: dict[int, float]
    offset: float = 0

    @property
    def copies(self) -> int | None:
        """The source sensor, if it is just that."""
        if list(self.factors.values()) == [1] and not self.offset:
            return next(iter(self.factors))
        return None

    def __str__(self) -> str:
        terms = [_term(factor, f"sensor {sensor}") for sensor, factor in self.factors.items()]
        if self.offset:
            terms.append(_number(self.offset))
        return " + ".join(terms).replace("+ -", "- ")


@torch.no_grad()
def diagnose(pair: Correspondence, problem: Problem, settings: DiagnosisSettings) -> Diagnosis:
    """Regress the target's sensors on what `pair.to_source` makes of them.

    Its arrays are `matrix` and `offset`, with `target ≈ matrix @ source + offset`; the standard
    deviations `source_spread` and `target_spread`; and `fit`, from 0 to 1 for each source sensor.
    """
    source, target = problem.random.source, problem.random.target.undelayed(pair.delay)
    states, actions, next_states = gather(target, np.arange(len(target)))
    if pair.action_map:
        actions = torch.from_numpy(pair.action_map.performed(actions.numpy()))
    mapped = Batch(pair.to_source(states), actions, pair.to_source(next_states))
    # Next states too, since some occur only at an episode's end.
    seen = torch.cat([states, next_states])[:, 0].double().numpy()
    own = torch.cat([mapped.states, mapped.next_states])[:, 0].double().numpy()
    if not np.isfinite(own).all():
        return Diagnosis([], {})

    scale = spreads(own)
    standard, centred = (own - own.mean(axis=0)) / scale, seen - seen.mean(axis=0)
    solved = np.linalg.lstsq(standard.T @ standard, standard.T @ centred, rcond=1e-10)[0]
    matrix = solved.T / scale
    if is_one_hot(source.frames) and is_one_hot(seen):
        labels = np.unique(np.c_[seen.argmax(axis=1), own.argmax(axis=1)], axis=0)
        changes = _relabelled(dict(labels.tolist()), seen.shape[1], settings)
    else:
        unexplained = np.var(centred - standard @ solved, axis=0) / spreads(seen) ** 2
        # In a mixture, a sensor's small terms may be all that carries some source sensor. The
        # inverse map then magnifies them, so they may not be left out of its formula.
        gains = np.abs(np.linalg.pinv(solved / spreads(seen), rcond=1e-6)).max(axis=1)
        formulas = _formulas(seen, own, unexplained, settings.negligible / gains.clip(min=1))
        changes = _sensor_changes(seen, own, formulas, unexplained, settings)
    if len(changes) > (most := settings.most_phrases):
        changes[most - 1 :] = [f"{len(changes) - most + 1} more changes"]
    held_out = split_held_out(source)[1]
    arrays = {
        "matrix": matrix,
        "offset": seen.mean(axis=0) - matrix @ own.mean(axis=0),
        "source_spread": source.frames.std(axis=0, dtype=float),
        "target_spread": target.frames.std(axis=0, dtype=float),
        "fit": _fit(
            cast(VectorModel, problem.dynamics), gather(held_out, np.arange(len(held_out))), mapped
        ),
    }
    return Diagnosis(changes, arrays)


def _fit(dynamics: VectorModel, own: Batch, mapped: Batch) -> np.ndarray:
    """For each sensor: 1 if the model predicts the mapped target as well as it does the source.

    It is 0 if the model does no better than predicting no change, and errs twice as much too.
    """

    def relative_errors(batch: Batch) -> np.ndarray:
        if batch.actions.ndim == 1:
            batch = Batch(*(column[batch.actions < dynamics.actions] for column in batch))
        errors = dynamics.errors(batch).abs().mean(dim=0)
        changes = (batch.next_states - batch.states).abs().mean(dim=0)
        # The floor is for sensors that hardly ever change.
        return (
            (errors / (changes + 2e-3 * dynamics.input_scale[: dynamics.sensors]))[0]
            .double()
            .numpy()
        )

    usual, found = relative_errors(own), relative_errors(mapped)
    return np.clip(1 - (found - usual) / np.maximum(1 - usual, usual), 0, 1)


def _relabelled(was: dict[int, int], count: int, settings: DiagnosisSettings) -> list[str]:
    """`was` gives the source's state for each of the target's that was visited."""
    moved = {state: old for state, old in was.items() if state != old}
    phrases = describe_renumbering(
        moved, "states {new} and {old} swapped", "state {old} is relabelled {new}"
    )
    if len(phrases) > settings.most_phrases // 2:
        return [f"{len(moved)} of {count} states are relabelled"]
    return phrases


def _sensor_changes(
    seen: np.ndarray,
    own: np.ndarray,
    formulas: dict[int, Formula],
    unexplained: np.ndarray,
    settings: DiagnosisSettings,
) -> list[str]:
    """`unexplained` is the share of each target sensor's variance that the source's leave."""
    count, source_count = seen.shape[1], own.shape[1]
    varies = np.ptp(seen, axis=0) > 0
    new = [i for i in range(count) if unexplained[i] > 1 - settings.new_below]
    new += [i for i in range(source_count, count) if not varies[i]]
    if len(new) > (extra := count - source_count) > 0:
        return [f"the source's {source_count} sensors are mixed with {extra} more"]
    mixed = [i for i in np.flatnonzero(varies).tolist() if i not in formulas and i not in new]
    formulas = {i: formula for i, formula in formulas.items() if i not in new}
    sums = [i for i, formula in formulas.items() if len(formula.factors) > 1]
    # A sum of two is worth spelling out only where it is the exception.
    if mixed or len(sums) > 2:
        mixed = sorted(mixed + sums)
        formulas = {i: formula for i, formula in formulas.items() if i not in sums}
        # Among random mixtures, one or two may be nearly a single sensor by chance.
        if 2 * len(mixed) >= count and all(x.copies is None for x in formulas.values()):
            mixed, formulas = sorted([*mixed, *formulas]), {}

    phrases = []
    if mixed:
        all_mixed = len(mixed) == count > 1
        phrases.append(f"all {count} sensors are mixed" if all_mixed else f"{_are(mixed)} mixed")
    for sensor, formula in formulas.items():
        other = formula.copies
        if other is None or other not in formulas or formulas[other].copies != sensor:
            phrases.append(f"sensor {sensor} is {formula}")
        elif sensor < other:
            phrases.append(f"sensors {sensor} and {other} swapped")
    moved = [x.copies for i, x in formulas.items() if x.copies != i]
    if len(phrases) > settings.most_phrases and not mixed and None not in moved:
        phrases = [f"{len(moved)} of {count} sensors are reordered"]
    if new:
        phrases.append(f"{_are(sorted(new))} new")
    used = {sensor for formula in formulas.values() for sensor in formula.factors}
    missing = [i for i in np.flatnonzero(np.ptp(own, axis=0)).tolist() if i not in used]
    if missing and not mixed and varies.sum() < source_count:
        phrases.append(f"the source's {_are(missing)} missing")
    return phrases


def _formulas(
    seen: np.ndarray, own: np.ndarray, unexplained: np.ndarray, tolerances: np.ndarray
) -> dict[int, Formula]:
    """For each target sensor that one or two of the source's explain nearly as well as all do."""
    standard, standard_seen = ((x - x.mean(axis=0)) / spreads(x) for x in (own, seen))
    among, across = (standard.T @ x / len(own) for x in (standard, standard_seen))
    formulas = {}
    for sensor in np.flatnonzero(np.ptp(seen, axis=0)).tolist():
        values, links, tolerance = seen[:, sensor], across[:, sensor], tolerances[sensor]
        explained = 1 - unexplained[sensor]
        # Of equally good source sensors, such as duplicates, the one of its own number wins.
        best = int(np.argmax(np.abs(links) + 1e-3 * np.eye(1, len(links), sensor)[0]))
        if links[best] ** 2 >= explained - tolerance**2:
            formulas[sensor] = _line(values, own[:, best], best, tolerance)
            continue
        added = (links - among[best] * links[best]) ** 2 / (1 - among[best] ** 2).clip(min=1e-6)
        # Two terms fit by chance more easily than one, so they must fit more closely.
        if links[best] ** 2 + added.max() >= explained - (tolerance / 3) ** 2:
            pair = sorted([best, int(added.argmax())])
            solved = np.linalg.lstsq(among[np.ix_(pair, pair)], links[pair])[0]
            factors = solved * values.std() / spreads(own[:, pair])
            offset = np.mean(values - own[:, pair] @ factors)
            offset = offset if abs(offset) > tolerance * values.std() else 0
            formulas[sensor] = Formula(dict(zip(pair, factors, strict=True)), offset)
    return formulas


def _line(values: np.ndarray, own: np.ndarray, sensor: int, tolerance: float) -> Formula:
    """The line from `own` to `values` with the fewest numbers in it that is near the best line."""
    slope = np.mean((own - own.mean()) * values) / (own.var() or 1)
    intercept, sign = values.mean() - slope * own.mean(), 1 if slope >= 0 else -1

    def error(line: tuple[float, float]) -> float:
        return float(np.sqrt(np.mean(((line[0] - slope) * own + line[1] - intercept) ** 2)))

    scaled = own @ values / (own @ own or 1), 0.0
    shifted = sign, np.mean(values - sign * own)
    lines = (sign, 0.0), min(scaled, shifted, key=error), (slope, intercept)
    factor, offset = next(line for line in lines if error(line) <= tolerance * values.std())
    return Formula({sensor: factor}, offset)


def _number(value: float) -> str:
    """To three significant figures."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:g}" if abs(rounded) >= 100 else str(rounded)


def _term(factor: float, name: str) -> str:
    number = _number(factor)
    return {"1.0": name, "-1.0": f"-{name}"}.get(number, f"{number} × {name}")


def _are(sensors: list[int]) -> str:
    """Such as "sensors 1, 2 and 5 are"."""
    *others, last = sensors
    if not others:
        return f"sensor {last} is"
    if len(sensors) > 6:
        return f"{len(sensors)} sensors are"
    return f"sensors {', '.join(map(str, others))} and {last} are"
