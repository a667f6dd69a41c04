import pytest
import torch
from torch.nn.functional import avg_pool2d

from raytransfer.agents.dqn.network import QNetwork


@pytest.mark.parametrize(("shape", "pool"), [((4, 84, 84), 2), ((3, 127, 161), 3)])
def test_frames_are_pooled_exactly_as_torch_pools_them(shape, pool):
    frames = 255 * torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    before = frames.clone()
    assert torch.equal(QNetwork(shape, 2).shrink(frames), avg_pool2d(frames, pool))
    assert torch.equal(frames, before)
