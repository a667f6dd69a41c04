import pytest
from torch import tensor

from raytransfer.correspondence import losses


def test_discriminator_loss():
    # ((0.25 + 0) / 2 + (0.04 + 0.16) / 2) / 2
    loss = losses.discriminator_loss(tensor([0.5, 1.0]), tensor([0.2, -0.4]))
    assert loss == pytest.approx(0.1125)


def test_adversarial_loss():
    assert losses.adversarial_loss(tensor([0.2, -0.4])) == pytest.approx((0.64 + 1.96) / 2)


def test_cycle_loss_adds_both_round_trips():
    source, target = tensor([[1.0, 2.0]]), tensor([[0.0, 0.0, 3.0]])
    loss = losses.cycle_loss(source, tensor([[2.0, 0.0]]), target, tensor([[0.0, -3.0, 6.0]]))
    assert loss == pytest.approx(3 / 2 + 6 / 3)


def test_q_loss_ignores_what_the_agent_ignores():
    def q(states):
        return states[:, :1] * tensor([2.0, -1.0])

    assert losses.q_loss(q, tensor([[1.0, 5.0]]), tensor([[1.0, -9.0]])) == 0
    assert losses.q_loss(q, tensor([[1.0, 5.0]]), tensor([[3.0, 5.0]])) == pytest.approx(3)


def test_model_loss_uses_each_rows_action():
    def dynamics(states, actions):
        return states + actions[:, None]

    mapped, mapped_next = tensor([[0.0, 1.0], [2.0, 2.0]]), tensor([[1.0, 2.0], [0.0, 4.0]])
    # Predicted [1, 2] and [1, 1]: errors 0, 0, 1, 3.
    assert losses.model_loss(dynamics, mapped, tensor([1, -1]), mapped_next) == pytest.approx(1)


@pytest.mark.parametrize(
    ("cycle", "q", "model", "expected"), [(0, 0, 0, 1), (10, 0, 0, 21), (10, 1, 0.5, 26.5)]
)
def test_total_loss(cycle, q, model, expected):
    terms = {"adversarial": 1.0, "cycle": 2.0, "q": 3.0, "model": 5.0}
    assert losses.total_loss(terms, {"cycle": cycle, "q": q, "model": model}) == expected
