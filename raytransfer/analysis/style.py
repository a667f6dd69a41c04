"""What all figures share."""

from textwrap import fill

from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

Drawn = tuple[str, str, Figure]
"""A file's name, a caption and a figure."""

BLUE, GREY = "#1f5fa8", "#8a8f98"
PALETTE = colormaps["tab10"]
SETTINGS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Users' names stay text, whatever dollar signs they hold. So log axes need plain labels.
    "text.parse_math": False,
    # Publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
}


def new_figure(height: float, width: float = 8) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def plain_numbers(axis: Axis) -> None:
    axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())


def wrapped(label: object, width: int) -> str:
    return fill(str(label).replace("loss.", ""), width, max_lines=3)
