"""Repairs as a TOML file that a person can edit."""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from sourceward._data.schema import Name
from sourceward._errors import InputError, SourcewardError, listed, printable
from sourceward._locations import FilePath, locate, size_of, write_text
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps import Repair, repair_kinds

MAX_BYTES = 16 * 2**20
_HEADER = """\
# Repairs of the model's columns. Edit this file, and give it to the next fit as its repairs.
# Each column takes one repair, or a list that is applied in order:
#
#   weight = [{ from = "WT_LB" }, { missing = [-999] }, { convert = { scale = 0.4536 } }]
#   sex = { recode = { 1 = 0, 2 = 1, 9 = nan } }  # nan is a missing cell
#   income = ["parse", { convert = { scale = 0.92 } }]  # it arrives as text, such as $1,200
#   senior = [{ from = "age" }, { cut = { edges = [65], values = [0, 1] } }]
#   lactate = "fill"      # predict missing cells, or an absent column, from the others
#   salary = "transport"  # map it onto the source's distribution
#   age = "keep"          # leave it as it is
"""
_SUGGESTED = "# Suggested, and not applied. To accept one, remove the # before its column's name.\n"
_PROPOSED = "# A proposal. Check those that are marked unsure before you fit with it.\n"
_AT_SITE = "at site"

Chains = Mapping[Name, Sequence[Repair]]


def read_repairs(path: FilePath) -> dict[str, Any]:
    try:
        if size_of(file := locate(path)) > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES >> 20} MB.")
        content = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
        at_sites = content.pop(_AT_SITE, {})
        repairs: dict[str, Any] = {column: _chain(column, own) for column, own in content.items()}
        for site, entries in _table(at_sites).items():
            for column, entry in _table(entries).items():
                if not isinstance(repairs.setdefault(column, {}), dict):
                    repairs[column] = {None: repairs[column]}
                repairs[column][site] = _chain(column, entry)
        return repairs
    except (OSError, ValueError, RecursionError, SourcewardError) as error:
        cause = "it must be saved as UTF-8." if isinstance(error, UnicodeError) else error
        if isinstance(error, tomllib.TOMLDecodeError):
            cause = f'{error}. It must be TOML, with lines such as weight = {{ from = "WT_LB" }}.'
        raise InputError(f"Cannot read the repairs in {path}: {cause}") from error


def _table(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError(f'a site\'s repairs go under a line such as ["{_AT_SITE}".lyon].')
    return entry


def _chain(column: str, entry: Any) -> list[Repair]:
    kinds, chain = repair_kinds(), []
    for item in entry if isinstance(entry, list) else [entry]:
        pairs: Any = item.items() if isinstance(item, dict) else [(item, {})]
        for word, value in pairs:
            if (kind := kinds.get(str(word).strip().lower())) is None:
                raise InputError(
                    f"{word!r}, for column {column!r}, is not one of {listed(sorted(kinds), 20)}. "
                    "A column's name needs quotes if it holds a dot or a space."
                )
            try:
                chain.append(kind._from_toml(value))
            except SourcewardError as error:
                raise InputError(f"for column {column!r}: {error}") from error
    return chain


def write_repairs(path: FilePath, fitted: Fitted) -> None:
    """Suggestions are written as comments. Each site with repairs of its own has a table."""
    repairs = fitted.repairs
    lines = [
        _HEADER,
        *_lines(_at(None, repairs), _reasons(fitted), {} if fitted.sites else fitted.suggestions),
    ]
    for name, site in fitted.by_site.items():
        if own := _lines(_at(name, repairs), _reasons(site), site.suggestions):
            lines += [f'["{_AT_SITE}".{_key(name)}]\n', *own]
    write_text(path, "\n".join(lines))


def write_proposal(
    path: FilePath, repairs: Mapping[Name, Any], reasons: Mapping[Name, str]
) -> None:
    """Of a fit that was refused. The file can be given to the next as it stands."""
    told = {**dict.fromkeys(repairs, "declared"), **reasons}
    ordered = {name: repairs[name] for name in (*reasons, *repairs) if name in repairs}
    lines = [_HEADER, _PROPOSED, *_lines(_at(None, ordered), told, {})]
    sites = (site for own in repairs.values() if isinstance(own, dict) for site in own if site)
    for site in dict.fromkeys(sites):
        lines += [f'["{_AT_SITE}".{_key(site)}]\n', *_lines(_at(site, repairs), told, {})]
    write_text(path, "\n".join(lines))


def _reasons(fitted: Fitted) -> dict[Name, str]:
    return {column.name: column.reason for column in fitted.findings.columns}


def _at(site: str | None, repairs: Mapping[Name, Any]) -> Chains:
    entries: Any = {n: own if isinstance(own, dict) else {None: own} for n, own in repairs.items()}
    return {name: own[site] for name, own in entries.items() if site in own}


def _lines(repairs: Chains, reasons: Mapping[Name, str], suggestions: Chains) -> list[str]:
    lines = []
    for column, chain in repairs.items():
        entries = [_entry(repair) for repair in chain]
        value = (
            entries[0] if len(entries) == 1 else "[\n" + "".join(f"  {e},\n" for e in entries) + "]"
        )
        lines.append(f"# {printable(reasons[column])}\n{_key(column)} = {value}\n")
    if suggestions:
        lines.append(_SUGGESTED)
    for column, chain in suggestions.items():
        entries = [_entry(repair) for repair in chain]
        value = entries[0] if len(entries) == 1 else f"[{', '.join(entries)}]"
        twice = " Remove its entry above, too." * (column in repairs)
        lines.append(f"# {printable(reasons[column])}.{twice}\n# {_key(column)} = {value}\n")
    return lines


def _entry(repair: Repair) -> str:
    word, value = type(repair).__name__.lower(), repair._to_toml()
    return _value(word if value == {} else {word: value})


def _key(name: Any) -> str:
    return str(name) if re.fullmatch(r"[A-Za-z0-9_-]+", str(name)) else _value(str(name))


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float) and math.isnan(value):
        return "nan"
    # JSON's texts, numbers and booleans are TOML's too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
