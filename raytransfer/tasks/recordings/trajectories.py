"""Which row of a recording follows which, found by matching next states to states."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from raytransfer.errors import InputError
from raytransfer.tasks.recordings.columns import Columns
from raytransfer.tasks.recordings.steps import Steps

NONE = -1
MOST_ENVS = 4096
ROWS_TO_FIND_STRIDE = 20_000
# Not quite all, since a replay buffer has a seam and each environment has a last row.
NEARLY_ALL = 0.95
# Of the steps that end no episode, the least share whose next step must be in the file.
LEAST_LINKED, LEAST_LINKED_WITHOUT_ENDS = 0.9, 0.5


def link(steps: Steps, columns: Columns) -> tuple[np.ndarray, int]:
    """The row after each row, or NONE; and the number of environments that take turns.

    An episode's last row is linked only if the recording runs on from every episode to the next.
    """
    (before, after), going = steps.states, ~steps.ended
    stride, share = _best_stride(before, after, going)
    departures, arrivals = (np.bincount(s, minlength=steps.states.max() + 1) for s in steps.states)
    chance = departures @ arrivals / len(steps) ** 2
    has_order = share > chance + (1 - chance) / 5
    states_repeat = np.mean(departures[before] > 1) > 0.5
    # Where states repeat, a break in the order is the only sign of an unmarked end.
    if share >= NEARLY_ALL or (has_order and states_repeat and not columns.marks_all_ends):
        is_certain = (departures == 1) & (arrivals == 1)
        return _by_position(steps, stride, is_certain), stride
    successors = _by_state(steps, departures, columns.file)
    linked = np.mean(successors[going] != NONE)
    least = LEAST_LINKED if columns.marks_all_ends else LEAST_LINKED_WITHOUT_ENDS
    if linked < least and not has_order:
        raise InputError(
            f"only {linked:.0%} of the steps in {columns.file} are followed by one that starts "
            "from their next observation; save whole episodes, not a sample of steps"
        )
    return successors, 1


def in_order(successors: np.ndarray, kept: np.ndarray, envs: int) -> tuple[np.ndarray, np.ndarray]:
    """The `kept` rows, trajectory by trajectory, and whether each is its trajectory's last."""
    rows = np.flatnonzero(kept)
    rows = rows[np.argsort(rows % envs, kind="stable")]
    firsts = rows[~np.isin(rows, successors[kept])]
    following, waiting, order = successors.tolist(), kept.tolist(), []
    # The second pass cuts open any trajectory that is a loop.
    for row in [*firsts.tolist(), *rows.tolist()]:
        while row != NONE and waiting[row]:
            order.append(row)
            waiting[row], row = False, following[row]
    rows = np.array(order, int)
    return rows, np.append(successors[rows[:-1]] != rows[1:], True)


def _best_stride(before: np.ndarray, after: np.ndarray, going: np.ndarray) -> tuple[int, float]:
    """The distance at which the most rows carry on from another, and the share that do."""

    def share(stride: int, rows: int) -> float:
        matches = after[: rows - stride] == before[stride:rows]
        counted = going[: rows - stride]
        return np.count_nonzero(matches & counted) / max(int(np.count_nonzero(counted)), 1)

    if not going[:-1].any() or share(1, len(before)) == 1:
        return 1, 1
    rows = min(len(before), ROWS_TO_FIND_STRIDE)
    stride = max(range(1, min(MOST_ENVS, rows // 2) + 1), key=lambda each: share(each, rows))
    return stride, share(stride, len(before))


def _by_position(steps: Steps, stride: int, is_certain: np.ndarray) -> np.ndarray:
    before, after = steps.states
    successors = np.full(len(steps), NONE)
    rows = np.flatnonzero(after[:-stride] == before[stride:])
    successors[rows] = rows + stride
    # A state that occurs once links its two rows wherever they lie, as across a buffer's seam.
    leaving = np.full(len(is_certain), NONE)
    leaving[before] = np.arange(len(steps))
    successors = np.where(is_certain[after], leaving[after], successors)
    ends = np.flatnonzero(steps.ended[:-stride])
    if not len(ends) or np.mean(successors[ends] != NONE) < LEAST_LINKED:
        successors[steps.ended] = NONE
    return successors


def _by_state(steps: Steps, departures: np.ndarray, file: str) -> np.ndarray:
    """Where a state repeats, any pairing of its arrivals and departures is one that could occur."""
    before, after = steps.states
    passing, ending = (
        np.bincount(after[rows], minlength=len(departures)) for rows in (~steps.ended, steps.ended)
    )
    continued = np.minimum(ending, departures - passing).clip(0)
    runs_on = continued.sum() >= LEAST_LINKED * max(int(ending.sum()), 1)
    if runs_on and (passing[continued > 0] > 0).any():
        raise InputError(
            f"{file} is not in the order played, its states repeat, and each episode runs on "
            "into the next, so resets cannot be told from steps; save the rows in order"
        )
    arriving = np.flatnonzero(~steps.ended | runs_on)
    arriving = arriving[np.argsort(after[arriving], kind="stable")]
    states, leaving = after[arriving], np.argsort(before, kind="stable")
    # The last arrival at a state takes its last departure, and so on. The rest start episodes.
    from_last = np.searchsorted(states, states, side="right") - np.arange(len(states))
    paired = from_last <= departures[states]
    successors = np.full(len(steps), NONE)
    successors[arriving[paired]] = leaving[(departures.cumsum()[states] - from_last)[paired]]
    _join_loops(successors, arriving, states)
    return successors


def _join_loops(successors: np.ndarray, arriving: np.ndarray, states: np.ndarray) -> None:
    """Splice each loop into a trajectory that shares a state with it, as Hierholzer's method does.

    Left alone, a loop would seem to be an episode that starts where none does.
    """
    first_arrivals = arriving[np.searchsorted(states, states)]
    if (first_arrivals == arriving).all():
        return
    groups = DisjointSet(range(len(successors)))
    for row in np.flatnonzero(successors != NONE).tolist():
        groups.merge(row, int(successors[row]))
    with_end = {groups[row] for row in np.flatnonzero(successors == NONE).tolist()}
    for one, other in zip(first_arrivals.tolist(), arriving.tolist(), strict=True):
        ends = len({groups[one], groups[other]} & with_end)
        if ends < 2 and groups.merge(one, other):
            successors[[one, other]] = successors[[other, one]]
            if ends:
                with_end.add(groups[one])
