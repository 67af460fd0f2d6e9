"""The report as one self-contained HTML page."""

from functools import cache
from html import escape
from typing import Any

import jinja2

from sourceward._data.domain import MAX_SITES
from sourceward._errors import printable
from sourceward._report.summary import gathered

LISTED_COLUMNS, SITES_ON_A_CARD = 50, 20


class Page(str):
    """HTML text that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        style = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox srcdoc="{escape(self)}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return f"<sourceward report, {len(self):,} characters of HTML>"


def as_page(summary: dict[str, Any]) -> Page:
    from sourceward._report import plots

    return Page(
        _templates()
        .get_template("report.html")
        .render(summary, plots=plots, listed=LISTED_COLUMNS, most_sites=MAX_SITES)
    )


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
    environment.globals["largest"] = lambda names, values: sorted(
        zip(names, values, strict=False), key=lambda pair: -abs(pair[1])
    )
    return environment


def _cell(value: float) -> str:
    """Large amounts and times keep the digits that tell them apart."""
    return f"{round(value, 2):,.15g}" if 1e6 <= abs(value) < 1e15 else f"{value:,.6g}"
