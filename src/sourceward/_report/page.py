"""The report as one self-contained HTML page.

Its charts are inline SVG. They hold numbers and fixed words only, never a user's text.
"""

import io
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from html import escape
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from sourceward._data.domain import MAX_SITES
from sourceward._errors import printable
from sourceward._locations import FilePath, report_suffix, write_text
from sourceward._report.summary import gathered
from sourceward._runtime import saving

LISTED_COLUMNS, SITES_ON_A_CARD = 50, 20

STYLES: dict[str, dict[str, Any]] = {
    "source": {"color": "#8a94a3", "linewidth": 3.5},
    "target": {"color": "#d9730d", "linewidth": 1.6},
    "adapted": {"color": "#1668c1", "linewidth": 1.6, "linestyle": "--"},
    "map": {"color": "#1668c1", "linewidth": 1.6},
    "steps": {"color": "#1668c1", "marker": "o"},
}
_SIDES = {"source": "source", "target": "target, as it arrives", "adapted": "target, repaired"}
_SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sourceward",
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
}
# Matplotlib's settings are global, so reports are drawn one at a time.
_LOCK = threading.Lock()


class Page(str):
    """HTML text that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        style = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox srcdoc="{escape(self)}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return f"<sourceward report, {len(self):,} characters of HTML>"


def as_page(summary: dict[str, Any]) -> Page:
    plots = {"line_chart": line_chart, "histogram": histogram, "curve": curve}
    return Page(
        _templates()
        .get_template("report.html")
        .render(summary, plots=plots, listed=LISTED_COLUMNS, most_sites=MAX_SITES)
    )


def write_report(
    summary: dict[str, Any], draw: Callable[[dict[str, Any]], Page], path: FilePath | None
) -> str:
    """The page, or the summary itself if the path ends in .json."""
    as_json = path is not None and report_suffix(path) == ".json"
    text = json.dumps(summary, indent=1) if as_json else draw(summary)
    if path is not None:
        saving.refuse_replacing(path, "report")
        write_text(path, text)
    return text


def as_card(summary: dict[str, Any]) -> str:
    """The first screen alone, for notebooks."""
    return _templates().get_template("overview.html").render(summary, most_sites=SITES_ON_A_CARD)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sourceward._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = lambda value: printable(str(value))
    environment.filters["figure"] = lambda value: "–" if value is None else f"{value:.3g}"
    environment.filters["cell"] = _cell
    environment.filters["percent"] = lambda value: f"{value:.1%}"
    environment.filters["count_of"] = lambda value: f"{value:,}"
    environment.globals["gathered"] = gathered
    environment.globals["by_name"] = lambda entries: {entry["name"]: entry for entry in entries}
    return environment


def _cell(value: float) -> str:
    """Large amounts and times keep the digits that tell them apart."""
    return f"{round(value, 2):,.15g}" if 1e6 <= abs(value) < 1e15 else f"{value:,.6g}"


def line_chart(
    lines: Mapping[str, Mapping[str, Sequence[float]]],
    x_label: str,
    y_label: str,
    diagonal: bool = False,
) -> Markup:
    def draw(axes: Any) -> None:
        for label, line in lines.items():
            axes.plot(line["x"], line["y"], label=label, **STYLES[label])
        if diagonal:
            ends = np.percentile(
                [v for line in lines.values() for v in (*line["x"], *line["y"])], [0, 100]
            )
            axes.plot(ends, ends, color="#c5cbd3", linewidth=1, zorder=0)
        axes.locator_params(axis="x", integer="steps" in lines)
        if len(lines) > 1:
            axes.legend(frameon=False)

    return _chart(draw, x_label, y_label)


def histogram(chart: Mapping[str, Sequence[float]]) -> Markup:
    def draw(axes: Any) -> None:
        for side, label in _SIDES.items():
            if side in chart:
                is_outline = side != "source" and "source" in chart
                look = {"linewidth": 1.8} if is_outline else {"fill": True, "alpha": 0.55}
                shares = np.multiply(chart[side], 100)
                axes.stairs(
                    shares, chart["edges"], label=label, color=STYLES[side]["color"], **look
                )
        axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.97), ncols=2, borderpad=0)

    return _chart(draw, "value", "% of filled cells", height=0.68)


def curve(
    x: Sequence[float], y: Sequence[float], x_label: str, y_label: str, style: str = "map"
) -> Markup:
    return line_chart({style: {"x": x, "y": y}}, x_label, y_label)


def _chart(draw: Callable[[Any], None], x_label: str, y_label: str, height: float = 0.73) -> Markup:
    import matplotlib
    from matplotlib.figure import Figure

    with _LOCK, matplotlib.rc_context(_SETTINGS):
        figure = Figure((3.7, 2.4))
        axes = figure.add_axes((0.19, 0.19, 0.78, height))
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=4)
        axes.ticklabel_format(scilimits=(-3, 5), useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    body = text.getvalue().partition("<svg")[2].partition(">")[2]
    opening = Markup('<svg viewBox="0 0 266.4 172.8" role="img" aria-label="{} against {}">')
    return opening.format(y_label, x_label) + Markup(body)
