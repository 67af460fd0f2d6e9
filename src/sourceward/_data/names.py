"""Matching the names of columns across what libraries and people do to them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from sourceward._data.schema import Name
from sourceward._errors import InputError


def header_key(name: object) -> str:
    """Headers are the same if they differ only in case, spaces, underscores and Unicode form."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def respelled_headers(headers: Iterable[Name], known: Iterable[Name]) -> dict[Name, Name]:
    """For each known name that the headers spell another way, its header."""
    present = dict.fromkeys(headers)
    exact = {name for name in known if isinstance(name, str)}
    by_key = {header_key(name): name for name in exact.difference(present)}
    found: dict[Name, Name] = {}
    for header in present if by_key else ():
        if (
            isinstance(header, str)
            and header not in exact
            and (name := by_key.get(header_key(header)))
        ):
            if name in found:
                raise InputError(
                    f"Both {found[name]!r} and {header!r} could be column {name!r}. Rename one."
                )
            found[name] = header
    return found


def unmangled(wanted: Iterable[Name], present: Sequence[Name]) -> list[Name]:
    """A model's columns as the table spells them. LightGBM and ONNX replace some characters."""
    exact = set(present)
    respelled = {re.sub(r"\W", "_", str(name)): name for name in present}
    respelled |= {f"_{text}": name for text, name in respelled.items() if text[:1].isdigit()}
    respelled |= {str(name).replace(" ", "_"): name for name in present}
    return [name if name in exact else respelled.get(str(name), name) for name in wanted]


def placed(names: Sequence[Name], origins: Mapping[Name, Name | None]) -> dict[Name, Name | None]:
    """A table's columns once each of `origins` is taken from its own, or from nowhere.

    A column stays in its place or takes its origin's. One with neither comes last.
    """
    present, heirs = set(names), {old: new for new, old in origins.items()}
    layout: dict[Name, Name | None] = {}
    for name in names:
        if name in origins or name not in heirs:
            layout[name] = origins.get(name, name)
        elif heirs[name] not in present:
            layout[heirs[name]] = name
    return layout | dict(origins)


def is_unnamed(name: object) -> bool:
    """Whether a column is only the row index of whatever wrote the file."""
    return bool(re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", str(name)))
