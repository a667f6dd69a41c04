"""One self-contained HTML page on some runs, with each figure and table beside it."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader

from raytransfer.analysis.animation import episode_gif
from raytransfer.analysis.figures import figures
from raytransfer.analysis.findings import scores, verdict
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place, write_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_report(runs: Sequence[RunFolder], out: Place) -> Place:
    prefixes = [f"{index}-" if len(runs) > 1 else "" for index in range(1, len(runs) + 1)]
    sections = [_section(run, out, prefix) for run, prefix in zip(runs, prefixes, strict=True)]
    trials = pd.concat([run.trials().assign(run=run.path.name) for run in runs])
    write_atomically(
        out / "trials.csv", trials.map(_as_text).rename(columns=_as_text).to_csv(index=False)
    )
    templates = Environment(loader=PackageLoader("raytransfer", "analysis"), autoescape=True)
    page = out / "index.html"
    write_atomically(page, templates.get_template("report.html").render(sections=sections))
    return page


def _section(run: RunFolder, out: Place, prefix: str) -> dict[str, Any]:
    images = []

    def add(name: str, caption: str, kind: str, content: bytes) -> None:
        write_atomically(out / f"{prefix}{name}.{kind}", content)
        url = f"data:image/{kind};base64,{b64encode(content).decode()}"
        images.append({"caption": caption, "url": url})

    if run.has("episode.npz"):
        caption = "The end of one game on the target, and what the source agent is shown."
        add("episode", caption, "gif", episode_gif(run.read_arrays("episode")))
    for name, caption, figure in figures(run):
        figure.savefig(png := BytesIO(), format="png", dpi=130)
        add(name, caption, "png", png.getvalue())
    return {
        "name": run.path.name,
        "verdict": verdict(run.summary),
        "scores": scores(run.summary),
        "images": images,
        "config": yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
        "versions": run.manifest["versions"],
    }


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
