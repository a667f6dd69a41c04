"""The four terms of Ruman and Guy's loss. States are (batch, ...); each term is a scalar.

The paper's L1 norms are taken as means, so that weights do not depend on a state's size.
"""

from collections.abc import Callable, Mapping

from torch import Tensor
from torch.nn.functional import l1_loss


def discriminator_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """Eq. 4 for one discriminator, in least-squares form: real is 1 and fake is 0."""
    return ((real_scores - 1).square().mean() + fake_scores.square().mean()) / 2


def adversarial_loss(fake_scores: Tensor) -> Tensor:
    """Eq. 4 for one generator, in least-squares form."""
    return (fake_scores - 1).square().mean()


def cycle_loss(
    source: Tensor, source_cycled: Tensor, target: Tensor, target_cycled: Tensor
) -> Tensor:
    """Eq. 5: a state mapped to the other task and back is unchanged."""
    return l1_loss(source_cycled, source) + l1_loss(target_cycled, target)


def q_loss(q: Callable[[Tensor], Tensor], source: Tensor, source_cycled: Tensor) -> Tensor:
    """Eq. 6: the round trip keeps a source state's action values."""
    return l1_loss(q(source_cycled), q(source))


def model_loss(
    dynamics: Callable[[Tensor, Tensor], Tensor],
    mapped: Tensor,
    actions: Tensor,
    mapped_next: Tensor,
) -> Tensor:
    """Eq. 7: target transitions, mapped to the source, obey the source's dynamics."""
    return l1_loss(dynamics(mapped, actions), mapped_next)


def total_loss(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Eq. 8: the adversarial term plus each weight times its term, which a weight of 0 skips."""
    weighted = (weight * terms[name] for name, weight in weights.items() if weight)
    return sum(weighted, terms["adversarial"])
