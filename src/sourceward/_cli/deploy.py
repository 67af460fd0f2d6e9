"""The commands of a deployment."""

import json
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import sourceward as sw
from sourceward._cli import options
from sourceward._cli.options import (
    Blocks,
    Categorical,
    Ignore,
    OpenTable,
    Output,
    TrustModel,
    in_flags,
    reads_tables,
    working,
)
from sourceward._errors import InputError, printable, without_secrets

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Keep a model good in service, in a folder."
)

EXIT_ALERT = 1

Folder = Annotated[str, Argument(metavar="FOLDER", help="The deployment's folder.")]
Model = Annotated[str, Option(help=options.MODEL_HELP)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Repairs = Annotated[str | None, Option(metavar="PATH", help="A TOML file of all declared repairs.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The outcome, if labels come with other columns.")
]
Metric = Annotated[str | None, Option(help="A scikit-learn scorer name.")]
Columns = Annotated[list[str] | None, Option(metavar="NAMES", help="Those that may be adapted.")]
InputsOnly = Annotated[
    bool | None, Option("--inputs-only/--scores-too", help="Whether scores stay uncorrected.")
]
AlignScores = Annotated[
    bool | None, Option("--align-scores/--no-align-scores", help="Give them the source's spread.")
]
BatchSize = Annotated[int | None, Option(help="The most rows in one call of the model.")]
ModelRows = Annotated[int | None, Option(help="The most rows that a refit may send to the model.")]
KeepBatches = Annotated[int | None, Option(help="How many batches' rows are kept; at first 120.")]
KeepDays = Annotated[int | None, Option(help="For how many days they are kept; at first 730.")]
BatchRows = Annotated[int | None, Option(help="The most rows kept of a batch; at first 50,000.")]


def _opened(folder: str, model: str, trust_model: bool) -> "sw.Deployment":
    return sw.Deployment(folder, options.model_from(model, trust_model))


def _given(columns: list[str] | None, **settings: Any) -> dict[str, Any]:
    settings["columns"] = options.columns_of(columns)
    return {name: value for name, value in settings.items() if value not in (None, {})}


def _end_with(step: Any, as_json: bool) -> None:
    print(json.dumps(step.to_dict(), indent=1) if as_json else in_flags(str(step)))
    raise typer.Exit(EXIT_ALERT if step.alerts else 0)


@app.command()
@reads_tables
def create(
    *,
    table: OpenTable,
    folder: Folder,
    model: Model,
    source: Annotated[str, Option(metavar="PATH", help="Rows like the model's training data.")],
    key: Annotated[str, Option(metavar="COLUMN", help="What joins labels to their rows.")],
    time: Annotated[str | None, Option(metavar="COLUMN", help="When each row is from.")] = None,
    trust_model: TrustModel = False,
    repairs: Repairs = None,
    label: Label = None,
    source_labels: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome's column in --source.")
    ] = None,
    task: Annotated[
        Literal["binary", "multiclass", "multilabel", "regression"] | None,
        Option(help="Needed only where the model's answers do not show it."),
    ] = None,
    classes: Annotated[list[str] | None, Option(metavar="NAMES", help="In order.")] = None,
    pos_label: Annotated[str | None, Option(help="The class of interest.")] = None,
    threshold: Annotated[float | None, Option(help="From which it is chosen.")] = None,
    output_name: Annotated[str | None, Option(help="An ONNX model's output of scores.")] = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    block: Blocks = None,
    metric: Metric = None,
    columns: Columns = None,
    inputs_only: InputsOnly = None,
    align_scores: AlignScores = None,
    batch_size: BatchSize = None,
    max_model_rows: ModelRows = None,
    keep_batches: KeepBatches = None,
    keep_days: KeepDays = None,
    batch_rows: BatchRows = None,
    random_state: Annotated[int | None, Option(help="The seed.")] = None,
) -> None:
    """Make the folder. It will hold rows, so guard it as you guard the data."""
    settings = _given(
        columns, repairs=repairs, label=label, source_labels=source_labels, task=task,
        classes=options.classes_of(classes), pos_label=pos_label, threshold=threshold,
        output_name=output_name, ignore=options.names(ignore), blocks=options.blocks_of(block),
        categorical=options.names(categorical), metric=metric, inputs_only=inputs_only,
        align_scores=align_scores, batch_size=batch_size, max_model_rows=max_model_rows,
        keep_batches=keep_batches, keep_days=keep_days, batch_rows=batch_rows,
        random_state=random_state,
    )  # fmt: skip
    with working(inputs=()):
        frozen = options.model_from(model, trust_model)
        sw.Deployment.create(folder, frozen, table(source), key=key, time=time, **settings)
    print(f"Made the deployment {printable(folder)}. Serve the adapter.json in it.")


@app.command()
@reads_tables
def update(
    *,
    table: OpenTable,
    folder: Folder,
    model: Model,
    rows: Annotated[str | None, Option(metavar="PATH", help="New rows, with their key.")] = None,
    labels: Annotated[str | None, Option(metavar="PATH", help="Keys and outcomes.")] = None,
    suggest: Annotated[
        str | None,
        Option(metavar="PATH", help="Also write the repairs and suggestions, to edit."),
    ] = None,
    trust_model: TrustModel = False,
    as_json: AsJson = False,
) -> None:
    """Take new rows and late labels, and keep, refit or bypass the adapter.

    Exits with 0 if nobody need look, 1 if a person must, and 2 on an error.
    """
    with working(suggest, inputs=(rows, labels, model)), options.writing_any_proposal(suggest):
        live = _opened(folder, model, trust_model)
        step = live.update(rows and table(rows), labels and table(labels))
        if suggest:
            from sourceward._io.repairs_file import write_repairs

            write_repairs(suggest, live.adapter._fitted)
    _end_with(step, as_json)


@app.command()
def configure(
    *,
    folder: Folder,
    model: Model,
    trust_model: TrustModel = False,
    repairs: Repairs = None,
    label: Label = None,
    metric: Metric = None,
    columns: Columns = None,
    inputs_only: InputsOnly = None,
    align_scores: AlignScores = None,
    batch_size: BatchSize = None,
    max_model_rows: ModelRows = None,
    keep_batches: KeepBatches = None,
    keep_days: KeepDays = None,
    batch_rows: BatchRows = None,
    force: Annotated[
        bool | None, Option("--force/--no-force", help="Go on against the rows or the labels.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Change some settings or the declared repairs, and fit again."""
    settings = _given(
        columns, repairs=repairs, label=label, metric=metric, inputs_only=inputs_only,
        align_scores=align_scores, batch_size=batch_size, max_model_rows=max_model_rows,
        keep_batches=keep_batches, keep_days=keep_days, batch_rows=batch_rows, force=force,
    )  # fmt: skip
    with working(inputs=()):
        step = _opened(folder, model, trust_model).configure(**settings)
    _end_with(step, as_json)


@app.command()
def history(*, folder: Folder, as_json: AsJson = False) -> None:
    """List the batches, with their versions, forecasts and scores."""
    found = sw.Deployment(folder).history()
    if as_json:
        print(found.to_json(orient="records", indent=1))
    elif found.empty:
        print("No rows have come.")
    else:
        lists = {name: found[name].map(", ".join).map(printable) for name in ("breaks", "mends")}
        shown = found.assign(**lists).drop(columns=["changes", "alerts"])
        print(shown.to_string(index=False, na_rep="", float_format="{:.3f}".format))


@app.command()
def rollback(
    *,
    folder: Folder,
    version: Annotated[int | None, Argument(metavar="[VERSION]", help="0 is no adapter.")] = None,
    lift: Annotated[bool, Option("--lift", help="End the hold, and fit again.")] = False,
    model: Model,
    trust_model: TrustModel = False,
    as_json: AsJson = False,
) -> None:
    """Put an earlier version into service, and hold it until the hold is lifted."""
    if lift == (version is not None):
        raise InputError("Give either a version to hold, or --lift.")
    with working(inputs=()):
        live = _opened(folder, model, trust_model)
        step = live.resume() if version is None else live.rollback(version)
    _end_with(step, as_json)


@app.command()
def forget(
    *,
    folder: Folder,
    keys: Annotated[list[str], Argument(metavar="KEY...", help="The keys to remove.")],
) -> None:
    """Remove some keys' rows and labels from the folder."""
    count = sw.Deployment(folder).forget(keys)
    print(f"Removed {count:,} {'row' if count == 1 else 'rows'}, and any labels of those keys.")


@app.command()
def report(*, folder: Folder, output: Output) -> None:
    """Write the page of the deployment's history, or its content as .json."""
    with working(output, inputs=()):
        sw.Deployment(folder).report(output)
    print(f"Wrote the report to {without_secrets(output)}")
