from dataclasses import replace

import numpy as np
import pytest
from conftest import make_task

from raytransfer.agents.dqn.replay import ReplayBuffer, n_step_transitions
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import Rollout


def numbered_memory(first, count, rng=None):
    """Row i goes from frame i to frame i + 1 and pays i; frames hold their own numbers."""
    rows = np.arange(count)
    last = rng.random(count) < 0.2 if rng else np.zeros(count, bool)
    terminated = last & (rng.random(count) < 0.5) if rng else last.copy()
    last[-1] = True
    frames = np.arange(first, first + count + 1, dtype=np.float32)[:, None]
    return Memory(
        frames, rows[:, None], rows[:, None] + 1, rows % 3, frames[:-1, 0], terminated, last
    )


def test_n_step_returns_of_a_worked_example():
    # Episodes: rows 0-2 terminate, rows 3-4 are truncated, and row 5 is cut off by the fragment.
    memory = replace(
        numbered_memory(1, 6),
        last=np.array([0, 0, 1, 0, 1, 1], bool),
        terminated=np.array([0, 0, 1, 0, 0, 0], bool),
    )
    rows = n_step_transitions(memory, n_step=2, discount=0.5)
    assert rows.returns.tolist() == [2, 3.5, 3, 6.5, 5, 6]
    assert rows.discounts.tolist() == [0.25, 0, 0, 0.25, 0.5, 0.5]
    assert rows.next_states.ravel().tolist() == [2, 3, 3, 5, 5, 6]


@pytest.mark.parametrize("seed", range(10))
def test_samples_match_a_plain_list_after_many_wrap_arounds(seed):
    rng = np.random.default_rng(seed)
    n_step, capacity = int(rng.integers(1, 6)), int(rng.integers(20, 90))
    buffer, expected = ReplayBuffer(capacity, n_step, 0.9, seed), {}
    for first in range(0, 3000, 100):
        memory = numbered_memory(first, 17, rng)
        buffer.add(memory)
        for row in range(17):
            end = min(row + n_step - 1, row + memory.last[row:].argmax())
            total = sum(0.9 ** (k - row) * (first + k) for k in range(row, end + 1))
            discount = 0 if memory.terminated[end] else 0.9 ** (end + 1 - row)
            expected[first + row] = (row % 3, total, discount, first + end + 1)
        rows = buffer.sample(2000).transitions
        states = rows.states.ravel()
        assert set(states) == set(list(expected)[-len(buffer) :])
        found = np.c_[rows.actions, rows.returns, rows.discounts, rows.next_states.ravel()]
        np.testing.assert_allclose(found, [expected[state] for state in states], rtol=1e-5)
    assert capacity - 17 <= len(buffer) <= capacity


def test_stacked_frames_stay_whole_across_episodes_and_wrap_around():
    rollout = Rollout(make_task("toys:Counter-v0"), 3, seed=0)
    buffer = ReplayBuffer(100, n_step=3, discount=1, seed=0)
    for _ in range(40):
        buffer.add(rollout.record(None, 1, 7))
        rows = buffer.sample(200).transitions
        states, next_states = (s[:, :, 0, 0].astype(int) for s in (rows.states, rows.next_states))
        for stack in (states, next_states):
            assert np.array_equal(stack, np.maximum(stack[:, 2:] - [2, 1, 0], 0))
        start, end = states[:, 2], next_states[:, 2]
        assert ((end - start >= 1) & (end - start <= 3)).all()
        assert np.array_equal(rows.returns, (end * (end + 1) - start * (start + 1)) / 2)


def test_rows_are_drawn_and_weighted_by_priority():
    buffer = ReplayBuffer(10, 1, 0.9, seed=0)
    buffer.add(numbered_memory(0, 2))
    buffer.prioritise(np.array([0, 1]), np.array([-32.0, 1.0]))
    buffer.add(numbered_memory(100, 1))
    _, weights, places = buffer.sample(20_000)
    # 32 ** 0.6 is 8, and a new row joins at the top.
    assert np.bincount(places) / 20_000 == pytest.approx([8 / 17, 1 / 17, 8 / 17], abs=0.01)
    assert weights[places == 1][0] / weights[places == 0][0] == pytest.approx(8**0.4, rel=0.01)


def test_atari_replay_takes_under_8_kb_a_step(pong):
    rollout = Rollout(make_task("ALE/Pong-v5"), 2, seed=0)
    buffer = ReplayBuffer(1000, 5, 0.99, seed=0)
    for _ in range(40):
        memory = rollout.record(None, 1, 32)
        buffer.add(replace(memory, frames=pong.agent.compress(memory.frames)))
    assert buffer.nbytes / len(buffer) < 8000
