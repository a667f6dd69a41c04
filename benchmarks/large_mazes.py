"""`auto` on 100 unseen mazes, against Q-learning without transfer at its best settings.

`planning` is `auto`'s learner without sources, so it shows how much of the gain is transfer's.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import raytransfer as rt
from benchmarks.dqn_throughput import on_ray
from raytransfer.analysis.statistics import paired_gain
from raytransfer.config.files import load_config

CONFIG = load_config(Path(__file__).parents[1] / "tune_configs/lsm_large_mazes.yaml").model_dump()
RATES = (0.15, 0.3, 0.5)


def measure(scratch: Path) -> pd.DataFrame:
    def trials(name: str, overrides: list[str], **keys: object) -> pd.DataFrame:
        table = rt.run(CONFIG | keys, overrides, out=scratch / name, quiet=True).trials()
        # A target never solved counts all its steps, which flatters the methods that fail most.
        learning_steps = table["target_steps"] - table["selection_steps"]
        return table.assign(steps=table["steps_to_90"].fillna(learning_steps))

    # Run first, so that the full library extends this one.
    unrelated = trials("unrelated", [], source=CONFIG["source"][1], methods=["auto", "planning"])
    library = [str(scratch / "unrelated"), CONFIG["source"][0]]
    tables = [trials("mixed", [], source=library, methods=["auto", "lsm"])]
    tables.append(unrelated.replace({"method": {"auto": "auto, unrelated sources"}}))
    plain = {"methods": ["greedy", "epsilon_greedy"], "explore_prob": [0.03, 0.1]}
    for rate in RATES:
        override = [f"learner.learning_rate={rate}"]
        tables.append(trials(str(rate), override, source=str(scratch / "mixed"), **plain))
    return pd.concat(tables)


def main() -> None:
    with TemporaryDirectory() as scratch, on_ray():
        mixed = measure(Path(scratch))
    table = mixed.groupby(["method", "explore_prob", "learner.learning_rate"]).agg(
        solved=("steps_to_90", "count"),
        mean_steps=("steps", "mean"),
        median_steps=("steps", "median"),
        mean_return=("mean_return", "mean"),
    )
    print(f"Steps to 90% of the optimal return\n{table.round(1).to_string()}")
    for column in ("mean_steps", "median_steps"):
        best = table.loc[["greedy", "epsilon_greedy"], column].min()
        print(f"auto needs {best / table.loc['auto', column].item():.1f}x fewer {column}")
    steps = mixed.pivot_table("steps", "target_index", "method")
    saved = paired_gain(steps["planning"].tolist(), steps["auto"].tolist())
    returns = mixed.pivot_table("mean_return", "target_index", "method")
    gain = paired_gain(returns["auto"].tolist(), returns["planning"].tolist())
    print(f"Against planning, auto saves {saved:,.0f} steps and gains {gain} in mean return")
    loss = returns["planning"] - returns["auto, unrelated sources"]
    print(f"Unrelated library: mean loss to planning {loss.mean():.2f}, worst {loss.max():.2f}")
    print(f"  targets that lose over 0.2 (1% of the range of returns): {(loss > 0.2).sum()}")


if __name__ == "__main__":
    main()
