"""The options that commands share, their help, and the flags that messages call them by."""

import functools
import inspect
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

import sourceward as sw
from sourceward._errors import InputError, printable, without_secrets
from sourceward._locations import check_destination, refuse_overwriting
from sourceward._running import progress_to

Output = Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The file to write.")]
AdapterFile = Annotated[str, typer.Argument(metavar="ADAPTER", help="A file saved by fit.")]
RowsFile = Annotated[str, typer.Argument(metavar="ROWS", help="A table of target rows.")]
MODEL_HELP = "A LightGBM, XGBoost, CatBoost, ONNX, skops or sourceward file, or module:attribute."
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Go on even if the rows contradict the repairs, or the labels the model."
    ),
]
TrustModel = Annotated[
    bool, typer.Option("--trust-model", help="Allow a pickle or joblib model, which runs code.")
]
Categorical = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Columns that hold codes. Repeat, or separate with commas."),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Columns that are not features, such as ids."),
]
RowWeights = Annotated[str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")]
Blocks = Annotated[
    list[str] | None,
    typer.Option("--block", metavar="NAME=A,B,C", help="Columns that form one category. Repeat."),
]
OpenTable = Callable[[str], Any]

_FILE_OPTIONS: dict[str, tuple[Any, str]] = {
    "encoding": (str, "For text that is not Unicode or Windows-1252."),
    "decimal": (Literal["point", "comma"], "The decimal mark, where the cells do not show it."),
    "date_order": (Literal["dmy", "mdy"], "Day or month first, where the cells do not show it."),
    "header_row": (int, "The header's row, where the columns' names do not show it."),
    "sheet": (str, "The sheet of a workbook that has several."),
    "percent": (Literal["points", "fraction"], "Whether 12% is read as 12 or as 0.12."),
    "time_zone": (str, "The zone of times that name none, such as Europe/Paris."),
}

EXAMPLES = """\b
Examples:
  Repair the columns, with no labels:
    sourceward fit --model model.txt --source old.csv --target new.csv \\
        -o adapter.json --report report.html
  Also correct the scores, from labels of several months:
    sourceward fit --model model.txt --source old.csv --target new.csv \\
        --labeled known.csv --label fraud --time month -o adapter.json
  Learn a migration from accounts that went through both systems:
    sourceward fit --model model.txt --paired old.csv new.csv --key id \\
        -o adapter.json --report report.html
"""
GROUPS = {
    "The data": "source target by ignore categorical block",
    "A parallel run": "paired key",
    "The model": "model score_column trust_model task classes pos_label threshold output_name "
    "batch_size max_model_rows",
    "What is written": "output report suggest",
    "Labels": "labeled label time groups sample_weight source_labels metric",
    "What may change": "repairs columns inputs_only max_calls align_scores positive_share force",
    "The method": "strategy p tails unseen block_output random_state",
    "Ambiguous files": "encoding decimal date_order header_row sheet percent time_zone",
}

_ARGUMENT = re.compile(r"`(?:TableFile\(path, )?([A-Za-z_]+)=(?:'([\w.-]+)'|[^`]*?)\)?`")
_TO_ACCEPT = re.compile(r"pass `error.suggestions` as `repairs=`")
_PARSE = re.compile(r"Parse\(decimal='(\w+)'\)")
_OTHER_FLAGS = {"blocks": "block", "X_target": "target"}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for ambiguous files, in place of its `table` argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        settings = {name: arguments.pop(name) for name in _FILE_OPTIONS}
        command(table=lambda path: sw.TableFile(path, **settings), **arguments)

    own = inspect.signature(command).parameters
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text)],
        )
        for name, (kind, text) in _FILE_OPTIONS.items()
    ]
    parameters = [*(parameter for name, parameter in own.items() if name != "table"), *added]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def names(values: list[str] | None) -> list[str] | None:
    """A backslash keeps a comma that is part of a name."""
    if not values:
        return None
    parts = (part for value in values for part in value.replace("\\,", "\0").split(","))
    return [part.strip().replace("\0", ",") for part in parts if part.strip()]


def columns_of(values: list[str] | None) -> list[str] | str | None:
    chosen = names(values)
    return chosen[0] if chosen in (["all"], ["numeric"], ["categorical"]) else chosen


def classes_of(values: list[str] | None) -> list[str] | list[int] | None:
    texts = names(values)
    are_integers = texts and all(re.fullmatch(r"0|-?[1-9]\d*", text) for text in texts)
    return list(map(int, texts or ())) if are_integers else texts


def number_or_word(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def blocks_of(values: list[str] | None) -> dict[str, list[str]]:
    pairs = [value.partition("=") for value in values or ()]
    if not all(name and members for name, _, members in pairs):
        raise InputError("--block takes NAME=COLUMN,COLUMN,...")
    return {name: names([members]) or [] for name, _, members in pairs}


def model_from(reference: str, trusted: bool) -> Any:
    from sourceward._models.loading import load_model
    from sourceward._runtime import saving

    if not saving.is_saved(reference):
        return load_model(reference, trusted)
    model = sw.load(reference)
    if isinstance(model, sw.Adapter | sw.Profile):
        raise InputError(f"{reference} is a saved {type(model).__name__.lower()}, not a model.")
    return model


@contextmanager
def working(*outputs: str | None, inputs: tuple[str | None, ...]) -> Iterator[None]:
    """Refuse outputs that cannot be written before the work starts, then show its progress."""
    named = [output for output in outputs if output is not None]
    for at, output in enumerate(named):
        check_destination(output)
        refuse_overwriting(output, *filter(None, inputs), *named[:at])
    from rich.console import Console
    from rich.text import Text

    if sys.stderr.isatty():
        status = Console(stderr=True).status("Working")
        with status, progress_to(lambda message: status.update(Text(printable(message)))):
            yield
    else:
        with progress_to(_occasional_lines()):
            yield


@contextmanager
def writing_any_proposal(path: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if path and error.suggestions:
            from sourceward._io.repairs_file import write_proposal

            write_proposal(path, error.suggestions, error.reasons)
            print(f"Wrote the proposal to {without_secrets(path)}")
        raise


def _occasional_lines(seconds: float = 5.0) -> Callable[[str], None]:
    last = time.monotonic()

    def show(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            print(printable(message), file=sys.stderr, flush=True)

    return show


class GroupedOptions(TyperCommand):
    """The help of `fit`, whose many options are grouped by what they are for."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections = {title: [*map(records.pop, names.split())] for title, names in GROUPS.items()}
        for title, section in {**sections, "Other": list(records.values())}.items():
            with formatter.section(title):
                formatter.write_dl(section)


def in_flags(message: str) -> str:
    """Messages advise in Python's arguments. In the shell they must name the flags."""

    def flag(found: re.Match[str]) -> str:
        name = _OTHER_FLAGS.get(found[1], found[1]).replace("_", "-")
        return f"--{name} {found[2]}" if found[2] else f"--{name}"

    message = _TO_ACCEPT.sub("give the file that --suggest writes to --repairs", message)
    return _ARGUMENT.sub(flag, _PARSE.sub(r'{ parse = { decimal = "\1" } }', message))
