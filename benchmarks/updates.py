"""The time of one update under the whole loss, for the generators that learn both ways.

python -m benchmarks.updates
"""

import time

import torch

from raytransfer.catalogue import GENERATORS
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.gan.learner import GANLearner
from raytransfer.correspondence.learner import Worker
from raytransfer.correspondence.methods import find_method
from raytransfer.hardware import keep_freed_memory
from raytransfer.sources.library import find_source
from raytransfer.sources.source import Source


def seconds_an_update(source: Source, name: str, size: str, device: torch.device) -> float:
    config = CorrespondenceConfig(generator=name, size=size, align=False)
    method = find_method(config, LossConfig(), pixels=True)
    problem = source.facing(source.random_memory, source.agent.action_space)
    learner = method.learner(method.align(problem)[0], problem, 0, Worker(device=device))
    if isinstance(learner, GANLearner):
        # Choosing among a rotation's starts is over early in a run.
        learner.starts = [0]
    # The first update warms up.
    for updates in (1, 3 if (size, device.type) == ("paper", "cpu") else 100):
        learner.config = method.config.model_copy(update={"updates": learner.update + updates})
        started = time.perf_counter()
        list(learner.learn())
    return (time.perf_counter() - started) / updates


def main() -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    source = Source.load(find_source("pong"))
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        print(f"Milliseconds an update on Pong, on one {device}")
        for name in list(GENERATORS["fast"])[1:]:
            times = {
                size: 1000 * seconds_an_update(source, name, size, torch.device(device))
                for size, table in GENERATORS.items()
                if name in table
            }
            cells = [f"{size} {each:,.1f}" for size, each in times.items()]
            ratio = [f"{times['paper'] / times['fast']:.0f}x"] if "paper" in times else []
            print(f"  {name:<16}", ", ".join(cells + ratio), flush=True)


if __name__ == "__main__":
    main()
