"""The short form of the report, for terminals."""

import textwrap

from sourceward._errors import listed, printable
from sourceward._report.pairs import pairs_entry
from sourceward._report.summary import gathered, notes, sites_entry, suggestions, verdict
from sourceward._runtime.fitted import UNSHIFTED, Fitted

SHOWN_COLUMNS, SHOWN_UNTOUCHED = 15, 5
WIDTH = 100
_STATES = {"adapted": "repaired", "suggested": "suspect", "troubled": "look at"}


def as_text(fitted: Fitted) -> str:
    columns = fitted.findings.columns
    adapted = [column for column in columns if column.adapted][:SHOWN_COLUMNS]
    others = [column for column in columns if not (column.adapted or column.suggestion)]
    # Columns that could not be measured at all are the ones that a user most needs to hear of.
    others.sort(key=lambda column: (not column.troubled, column.reason == UNSHIFTED))
    shown = adapted + others[: max(SHOWN_UNTOUCHED, SHOWN_COLUMNS - len(adapted))]
    names = [printable(str(c.name))[:30] for c in shown]
    width = max(map(len, names), default=0)
    pairs = pairs_entry(fitted)
    lines = [verdict(fitted), *(_wrapped(pairs["statement"]) if pairs else ())]
    lines += [*_wrapped(fitted.findings.evidence.statement), ""]
    lines += _site_lines(fitted)
    suggested = gathered(suggestions(fitted))
    for entry in suggested[:SHOWN_COLUMNS]:
        repairs = textwrap.shorten(", ".join(entry["repairs"]), WIDTH, placeholder=" ...")
        lines += [
            *_wrapped(f"Suggested for {entry['column']!r}{entry['where']}: {repairs}"),
            *_wrapped(entry["reason"], "  "),
            "",
        ]
    for name, column in zip(names, shown, strict=True):
        is_explained = column.adapted or column.name in fitted.plan.declared or pairs
        ending = "" if is_explained else ": left alone"
        mark = "!" if column.troubled else "*" if column.adapted else " "
        lines.append(f"  {mark} {name:{width}}  {printable(column.reason)}{ending}")
    told = {*(c.name for c in shown), *(entry["column"] for entry in suggested[:SHOWN_COLUMNS])}
    if len(columns) > len(told):
        lines.append(f"    and {len(columns) - len(told):,} more columns, in the report")
    for note in notes(fitted):
        lines += ["", *_wrapped(f"Note: {note}")]
    return "\n".join(lines)


def _site_lines(fitted: Fitted) -> list[str]:
    if not (sites := sites_entry(fitted)):
        return []
    shown = sites["each"][:SHOWN_COLUMNS]
    names = [printable(site["name"])[:30] for site in shown]
    lines, width = [], max(map(len, names))
    for name, site in zip(names, shown, strict=True):
        evidence, found = site["evidence"], []
        if evidence["interval"]:
            found.append(
                "gain {:+.3f} ({:+.3f} to {:+.3f})".format(evidence["gain"], *evidence["interval"])
            )
        for state, word in _STATES.items():
            if columns := [
                column["name"] for column in site["columns"] if column["state"] == state
            ]:
                found.append(f"{word} {printable(listed(columns, 3))}")
        lines.append(
            f"  {name:{width}}  {site['target_rows']:>9,} rows  {'; '.join(found)}".rstrip()
        )
    if others := len(sites["each"]) - len(shown):
        lines.append(f"  and {others:,} more sites, in the report")
    return [*lines, *_wrapped(sites["fallback"]), ""]


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, initial_indent=indent, subsequent_indent="  ")
