"""The errors and the warning that users can cause.

Advice names an argument as Python spells it, in backticks: `task='regression'`, `classes=`. The
command line turns those into its flags.
"""

import difflib
import importlib
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, wraps
from importlib.util import find_spec
from types import MappingProxyType, ModuleType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_ALL = "the whole package. Run: pip uninstall sourceward-serving, and then install sourceward"
_NEEDS = {
    "pandas": "pandas, as a model that takes frames does. Run: pip install pandas",
    "pyarrow": "pyarrow, as files, dates and Polars frames do. Run: pip install pyarrow",
}


class SourcewardError(Exception):
    """Base of every error that input, arguments or a model can cause."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class SourcewardWarning(UserWarning):
    """A result was produced, but there is a reason to doubt it."""


class InputError(SourcewardError, ValueError):
    """A table, file or argument has a value that cannot be used.

    Where a fit can propose repairs that would let it go on, `suggestions` holds them as `repairs=`
    takes them, and `reasons` says what each rests on.
    """

    suggestions: Mapping[Any, Any] = MappingProxyType({})
    reasons: Mapping[Any, str] = MappingProxyType({})


class AbsentColumnError(InputError):
    """A table lacks a column that is needed."""


class NumberTextError(InputError):
    """A column of numbers holds text that is no plain number."""


class MendedFeedError(InputError):
    """Rows are no longer in the form that an adapter's repairs are for."""


class InputTypeError(SourcewardError, TypeError):
    """A table or argument is of a type that cannot be used."""


class ModelError(SourcewardError, ValueError):
    """The model failed, or answered with something other than predictions."""


class WriteError(SourcewardError, OSError):
    """An output could not be written."""


class MissingExtraError(SourcewardError, ImportError):
    """An optional dependency is not installed."""


def without_secrets(text: str) -> str:
    """A URL may hold a password or a signature, and messages end up in logs."""
    text = re.sub(r"://[^\s:@/]*:(?!\d+/)\S+@", "://", text)
    return re.sub(
        r"(?i)([?&](?:sig|[\w-]*(?:token|secret|password|signature)\w*)=)[^&\s]+", r"\1...", text
    )


def warn(message: str) -> None:
    warnings.warn(message, SourcewardWarning, stacklevel=3)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the {extra} extra. Run: pip install {module.partition('.')[0]} "
            f'(or, in a clone of sourceward: pip install ".[{extra}]")'
        ) from error


@cache
def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def saying_what_to_install(function: Function) -> Function:
    """For what may need more than the small package for serving holds."""

    @wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except ModuleNotFoundError as error:
            if is_installed("sourceward._fit"):
                raise
            absent = str(error.name).partition(".")[0]
            raise MissingExtraError(
                f"Only sourceward-serving is installed, and this needs {_NEEDS.get(absent, _ALL)}."
            ) from error

    return cast(Function, guarded)


def check_choice(argument: str, value: object, allowed: Collection[object]) -> None:
    if not any(value == option for option in allowed):
        raise InputError(f"{argument} must be one of {listed(allowed, 12)}; got {value!r}.")


def listed(items: Iterable[object], most: int = 5) -> str:
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def names_in(argument: str, names: Any) -> list[Any]:
    if isinstance(names, str | int):
        raise InputTypeError(f"{argument} must be a list of columns. For one, pass [{names!r}].")
    return [] if names is None else list(names)


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal cannot act on them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def require_columns(
    wanted: Iterable[object],
    present: Collection[object],
    where: str,
    fix: str = "Add or rename it.",
) -> None:
    """Refuse absent columns by name, with near matches."""
    wanted, available = dict.fromkeys(wanted), set(present)
    absent = [name for name in wanted if name not in available]
    if not absent:
        return
    by_spelling = {str(name).casefold(): name for name in present if name not in wanted}
    near = [
        by_spelling[match]
        for name in absent[:5]
        for match in difflib.get_close_matches(str(name).casefold(), by_spelling, n=2)
    ]
    hint = f"Did you mean {listed(near)}?" if near else f"Found {listed(present, 8) or 'none'}."
    raise AbsentColumnError(f"No column {listed(absent)} in {where}. {hint} {fix}")
