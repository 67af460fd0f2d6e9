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

LISTED_COLUMNS, SITES_ON_A_CARD, NUMBERED_VERSIONS = 50, 20, 25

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


def as_deployment_page(summary: dict[str, Any]) -> Page:
    template = _templates().get_template("deployment.html")
    return Page(template.render(summary, timeline=timeline, listed=LISTED_COLUMNS))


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

    return _chart(draw, "value", "% of filled cells", box=(0.19, 0.19, 0.78, 0.68))


def curve(
    x: Sequence[float], y: Sequence[float], x_label: str, y_label: str, style: str = "map"
) -> Markup:
    return line_chart({style: {"x": x, "y": y}}, x_label, y_label)


def timeline(batches: Sequence[Mapping[str, Any]]) -> Markup:
    """Batches are known by their places, since their periods' names are the user's text."""
    places = np.arange(1, len(batches) + 1)
    frozen, served, forecast, low, high = (
        np.array([batch[name] for batch in batches], float)
        for name in ("frozen", "served", "forecast", "low", "high")
    )

    def draw(axes: Any) -> None:
        blue, size = STYLES["adapted"]["color"], 4 if len(batches) < 60 else 1.5
        axes.fill_between(places, low, high, color=blue, alpha=0.12, linewidth=0)
        axes.plot(places, forecast, ":", color=blue, label="forecast, with its 90% interval")
        for name, scores, side in (("frozen", frozen, "target"), ("served", served, "adapted")):
            is_known = ~np.isnan(scores)
            look = {"color": STYLES[side]["color"], "markersize": size, "label": name}
            axes.plot(places[is_known], scores[is_known], "o-", **look)
        on_the_axis = axes.get_xaxis_transform()
        for name, colour in (("break", "#b3261e"), ("mend", "#2e7d32")):
            if at := [n - 0.5 for n, batch in enumerate(batches, 1) if batch[f"{name}s"]]:
                axes.vlines(at, 0, 1, colour, "--", label=name, linewidth=1, transform=on_the_axis)
        versions = np.array([0, *(batch["version"] for batch in batches)])
        new = places[np.diff(versions) != 0]
        look = {"color": "#566171", "transform": on_the_axis, "clip_on": False}
        axes.plot(new, np.zeros(len(new)), "^", markersize=size + 1, label="new version", **look)
        for at in new if len(new) <= NUMBERED_VERSIONS else ():
            axes.text(at, 0.04, str(versions[at]), ha="center", fontsize=8, **look)
        # One ruinous batch must not flatten all the rest.
        if len(known := np.r_[served, forecast][np.isfinite(np.r_[served, forecast])]) > 1:
            bottom, top = axes.get_ylim()
            bottom = max(bottom, known.min() - 2 * max(np.ptp(known), abs(known).max() / 2))
            axes.set_ylim(bottom - 0.08 * (top - bottom), top)
        axes.locator_params(axis="x", integer=True)
        axes.legend(
            frameon=False,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=6,
            borderpad=0,
            columnspacing=1,
        )

    return _chart(draw, "batch", "score", (9.0, 3.2), (0.07, 0.14, 0.92, 0.75), ticks=10)


def _chart(
    draw: Callable[[Any], None],
    x_label: str,
    y_label: str,
    inches: tuple[float, float] = (3.7, 2.4),
    box: tuple[float, float, float, float] = (0.19, 0.19, 0.78, 0.73),
    ticks: int = 4,
) -> Markup:
    import matplotlib
    from matplotlib.figure import Figure

    with _LOCK, matplotlib.rc_context(_SETTINGS):
        figure = Figure(inches)
        axes = figure.add_axes(box)
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=ticks)
        axes.ticklabel_format(scilimits=(-3, 5), useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    body = text.getvalue().partition("<svg")[2].partition(">")[2]
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{} against {}">')
    return opening.format(72 * inches[0], 72 * inches[1], y_label, x_label) + Markup(body)
