"""One self-contained HTML page on some runs, with each figure and table beside it."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from typing import Any

import matplotlib
import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader

from raytransfer.analysis.animation import episode_gif
from raytransfer.analysis.diagnosis_figures import diagnosis_figures
from raytransfer.analysis.figures import figures
from raytransfer.analysis.findings import score_table, scores, title, verdict
from raytransfer.analysis.overview import Overview
from raytransfer.analysis.overview_figures import overview_figures
from raytransfer.analysis.style import SETTINGS, Drawn
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.reports import ReportFiles
from raytransfer.runs.storage import Place

Part = dict[str, Any]


def write_report(overview: Overview, out: Place) -> Place:
    runs, several = overview.runs, len(overview.runs) > 1
    files = ReportFiles(out)
    for name, table in overview.tables().items():
        files.add_table(name, table)
    with matplotlib.rc_context(SETTINGS):  # type: ignore[arg-type]
        whole: Part = {
            "title": f"{len(runs)} runs",
            "verdict": overview.answer(),
            "tables": overview.readable_tables(),
            "images": _images(overview_figures(overview), files, ""),
        }
        sections = [
            _section(run, name, files, f"{number}-" if several else "")
            for number, (run, name) in enumerate(zip(runs, overview.names, strict=True), start=1)
        ]
    if several:
        whole["verdict"] += overview.exceptions()
        sections.insert(0, whole)
    else:
        (only,) = sections
        for key in ("verdict", "images"):
            only[key] = whole[key] + only[key]
        only["verdict"] += overview.exceptions()
        only["tables"] = {**whole["tables"], **only["tables"]}
    templates = Environment(loader=PackageLoader("raytransfer", "analysis"), autoescape=True)
    return files.save(templates.get_template("report.html").render(sections=sections))


def _section(run: RunFolder, name: str, files: ReportFiles, prefix: str) -> Part:
    summary, images, tables = run.summary, _images(figures(run), files, prefix), {}
    diagnosis = _images(diagnosis_figures(run), files, prefix)
    if run.has("episode.npz"):
        caption = "The end of one episode on the target, and what the source agent is shown."
        gif = episode_gif(run.read_arrays("episode"))
        files.add(f"{prefix}episode.gif", gif)
        images.append({"caption": caption, "url": _url("gif", gif)})
    if estimates := scores(summary):
        rows = [(label, *estimate) for label, estimate in estimates.items()]
        files.add_table(
            f"{prefix}scores",
            pd.DataFrame(rows, columns=["policy", "mean", "low", "high"]),
        )
        tables["Scores"] = pd.DataFrame(score_table(summary))
    if "ranking" in summary:
        files.add_table(f"{prefix}ranking", ranking := pd.DataFrame(summary["ranking"]))
        tables["The sources, best first"] = _readable(ranking)
    return {
        "name": name,
        "title": title(run.config, summary),
        "verdict": verdict(summary),
        "diagnosis": diagnosis,
        "tables": tables,
        "images": images,
        "config": yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
        "versions": run.manifest["versions"],
    }


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    table = table.round(2).astype(object).fillna("")
    return table.rename(columns=lambda name: name.replace("_", " ").capitalize())


def _images(drawn: Iterable[Drawn], files: ReportFiles, prefix: str) -> list[Part]:
    images = []
    for name, caption, figure in drawn:
        figure.savefig(png := BytesIO(), format="png", dpi=150)
        # The layout is settled, and would take as long again.
        figure.set_layout_engine("none")
        figure.savefig(pdf := BytesIO(), format="pdf", dpi=300)
        for kind, file in (("png", png), ("pdf", pdf)):
            files.add(f"{prefix}{name}.{kind}", file.getvalue())
        images.append({"caption": caption, "url": _url("png", png.getvalue())})
    return images


def _url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
