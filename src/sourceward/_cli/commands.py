"""The commands, but for `fit` and those of `deploy`."""

import json
from typing import Annotated, Any, Literal

import typer
from typer import Option

import sourceward as sw
from sourceward._cli import deploy, fitting, options
from sourceward._cli.options import (
    EXAMPLES,
    AdapterFile,
    Blocks,
    Categorical,
    Force,
    GroupedOptions,
    Ignore,
    OpenTable,
    Output,
    RowsFile,
    RowWeights,
    TrustModel,
    in_flags,
    reads_tables,
    working,
)
from sourceward._errors import InputError, warn, without_secrets
from sourceward._locations import atomic_path, write_text

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(deploy.app, name="deploy")

_CHECK_EXIT_CODES = {"ok": 0, "changed": 1, "harmful": 3, "too_few_rows": 4}
_EVALUATE_EXIT_CODES = {"worse": 3, "too_few_labels": 4, "mismatched": 4}

OtherModel = Annotated[
    bool, Option("--other-model", help="Allow another model than the adapter was fitted with.")
]


def _adapter_from(path: str, model: Any = None, other_model: bool = False) -> "sw.Adapter":
    adapter = sw.load(path, model=model, other_model=other_model)
    if not isinstance(adapter, sw.Adapter):
        raise InputError(f"{path} is not an adapter. Make one with sourceward fit.")
    return adapter


def _show_version(asked: bool) -> None:
    if asked:
        print(sw.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Make a frozen model work on new data."""


@app.command()
def demo() -> None:
    """Adapt a flight-delay model to an airport whose feed has changed.

    It leaves a report, the model and its tables in the folder sourceward-demo.
    """
    from sourceward._cli.demo import run_demo

    run_demo()


@app.command()
@reads_tables
def profile(
    *,
    table: OpenTable,
    paths: Annotated[
        list[str], typer.Argument(metavar="TABLE...", help="Tables or saved profiles, to merge.")
    ],
    output: Output,
    columns: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Only these columns.")
    ] = None,
    categorical: Categorical = None,
    ignore: Ignore = None,
    block: Blocks = None,
    sample_weight: RowWeights = None,
) -> None:
    """Summarise a table, so that its rows need not be shared."""
    with working(output, inputs=tuple(paths)):
        first, *rest = (
            sw.profile(
                table(path),
                columns=options.names(columns),
                categorical=options.names(categorical),
                ignore=options.names(ignore),
                blocks=options.blocks_of(block),
                sample_weight=sample_weight,
            )
            for path in paths
        )
        merged = first.merge(*rest)
        merged.save(output)
    print(
        f"Saved a profile of {merged.n_rows:,} rows and {len(merged.columns):,} columns to "
        f"{without_secrets(output)}"
    )


app.command(cls=GroupedOptions, epilog=EXAMPLES)(fitting.fit)


@app.command()
@reads_tables
def apply(
    *, table: OpenTable, adapter: AdapterFile, rows: RowsFile, output: Output, force: Force = False
) -> None:
    """Write the rows as the model should see them."""
    with working(output, inputs=(adapter, rows)):
        adapted = _adapter_from(adapter)
        n_rows = adapted.transform_file(table(rows), output, force=force)
    if adapted.changes_output:
        warn(
            "This adapter also changes the model's scores, which rows cannot carry. "
            "Use sourceward predict, or fit again with --inputs-only."
        )
    print(f"Wrote {n_rows:,} rows to {without_secrets(output)}")


@app.command()
@reads_tables
def predict(
    *,
    table: OpenTable,
    adapter: Annotated[
        str, typer.Argument(metavar="ADAPTER", help="A file saved by fit, or by train.")
    ],
    rows: RowsFile,
    output: Output,
    model: Annotated[str | None, Option(help=options.MODEL_HELP)] = None,
    trust_model: TrustModel = False,
    other_model: OtherModel = False,
    force: Force = False,
) -> None:
    """Write the predictions of an adapted or a trained model."""
    with working(output, inputs=(adapter, rows, model)):
        frozen = None if model is None else options.model_from(model, trust_model)
        if model is None and not isinstance(
            getattr(sw.load(adapter), "model", None), sw.ScoreColumn
        ):
            from sourceward._cli.training import predict_trained

            n_rows = predict_trained(adapter, table(rows), output)
        else:
            adapted = _adapter_from(adapter, frozen, other_model)
            n_rows = adapted.predict_file(table(rows), output, force=force)
    print(f"Wrote {n_rows:,} predictions to {without_secrets(output)}")


@app.command()
@reads_tables
def check(
    *,
    table: OpenTable,
    adapter: AdapterFile,
    rows: RowsFile,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    model: Annotated[str | None, Option(help="The model, to watch its scores too.")] = None,
    trust_model: TrustModel = False,
    other_model: OtherModel = False,
) -> None:
    """Say whether the target has moved again.

    Exits with 0 if not, 1 if so, 3 if the adapter now does harm, and 4 if the rows are too few.
    """
    with working(inputs=()):
        frozen = None if model is None else options.model_from(model, trust_model)
        result = _adapter_from(adapter, frozen, other_model).check(table(rows))
    print(json.dumps(result.to_dict(), indent=1) if as_json else result)
    raise typer.Exit(_CHECK_EXIT_CODES[result.status])


@app.command()
@reads_tables
def evaluate(
    *,
    table: OpenTable,
    adapter: AdapterFile,
    rows: Annotated[str, typer.Argument(metavar="ROWS", help="Fresh target rows with outcomes.")],
    model: Annotated[str | None, Option(help=options.MODEL_HELP)] = None,
    label: Annotated[str, Option(metavar="COLUMN", help="The outcome's column.")],
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give the gain for each of its values.")
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="COLUMN", help="Which rows belong together.")
    ] = None,
    sample_weight: RowWeights = None,
    metric: Annotated[str | None, Option(help="A scikit-learn scorer name.")] = None,
    report: Annotated[
        str | None, Option(metavar="PATH", help="Also write the adapter's report, with this in it.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    trust_model: TrustModel = False,
    other_model: OtherModel = False,
    force: Force = False,
) -> None:
    """Compare the frozen model with the adapted one on fresh labels.

    Exits with 3 if the adapted model is worse, 1 if it is worse only for some group, 4 if the
    labels are too few or their rows in another form, and otherwise 0.
    """
    with working(report, inputs=(adapter, rows, model)):
        frozen = None if model is None else options.model_from(model, trust_model)
        adapted = _adapter_from(adapter, frozen, other_model)
        if adapted.model is None:
            raise InputError("Give the model that the adapter was fitted with, as --model.")
        result = adapted.evaluate(
            table(rows),
            label,
            by=by,
            groups=groups,
            sample_weight=sample_weight,
            metric=metric,
            force=force,
        )
        if report:
            adapted.report(report, evaluation=result)
    print(json.dumps(result.to_dict(), indent=1) if as_json else in_flags(str(result)))
    raise typer.Exit(_EVALUATE_EXIT_CODES.get(result.status, int(bool(result.harmed))))


@app.command()
def export(
    *,
    adapter: AdapterFile,
    to: Annotated[Literal["sql", "onnx"], Option(help="The format.")],
    output: Output,
    dialect: Annotated[
        str, Option(help="SQL: duckdb, postgres, spark, bigquery or snowflake.")
    ] = "duckdb",
    table: Annotated[str, Option(help="SQL: the table to select from.")] = "target",
    keep: Annotated[
        list[str] | None, Option(metavar="NAMES", help="SQL: further columns to select.")
    ] = None,
    score: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="SQL: write the second query, which corrects this column."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="PATH", help="ONNX: the model, for one graph that does it all.")
    ] = None,
) -> None:
    """Write the adapter as SQL or ONNX, for serving without Python."""
    if to == "sql" and model:
        raise InputError("--model goes with --to onnx. In SQL, name its scores with --score.")
    if to == "onnx" and score:
        raise InputError("--score goes with --to sql. For ONNX, give the model with --model.")
    with working(output, inputs=(adapter, model)):
        adapted = _adapter_from(adapter)
        if to == "sql":
            kept, scores = options.names(keep) or (), options.names(score)
            write_text(output, adapted.to_sql(table, dialect=dialect, keep=kept, score=scores))
        else:
            with atomic_path(output) as unfinished:
                unfinished.write_bytes(adapted.to_onnx(model).SerializeToString())
    print(f"Wrote {without_secrets(output)}")


@app.command()
@reads_tables
def train(
    *,
    table: OpenTable,
    source: Annotated[
        str, Option(metavar="PATH", help="Labelled source rows: a table or an svmlight file.")
    ],
    output: Output,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome; svmlight has its own.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="PATH", help="Rows of the new domain, or their profile.")
    ] = None,
    C: Annotated[float, Option("--C", help="The inverse strength of the L2 penalty.")] = 1.0,
    loss: Annotated[Literal["logistic", "squared"], Option(help="The loss.")] = "logistic",
    absence_rates: Annotated[
        str, Option(help="estimate, learn, or one rate for all features.")
    ] = "estimate",
    transfer: Annotated[
        Literal["dropout", "gaussian", "laplace", "poisson", "empirical"],
        Option(help="What a present cell may turn into."),
    ] = "dropout",
    approximation: Annotated[
        Literal["auto", "quadratic", "bound"], Option(help="Of the expected logistic loss.")
    ] = "auto",
    rescale: Annotated[bool, Option(help="Keep a corrupted cell's mean.")] = True,
    class_weight: Annotated[
        Literal["balanced"] | None, Option(help="Weigh classes equally.")
    ] = None,
    categorical: Categorical = None,
    ignore: Ignore = None,
    sample_weight: RowWeights = None,
) -> None:
    """Train a classifier that is ready for features going absent."""
    from sourceward._cli.training import read_source, read_target

    with working(output, inputs=(source, target)):
        codes, ignored = options.names(categorical) or [], options.names(ignore) or []
        rows, y, weights = read_source(table(source), label, sample_weight, codes, ignored)
        model = sw.FeatureAbsenceClassifier(
            C,
            loss=loss,
            absence_rates=options.number_or_word(absence_rates),
            transfer=transfer,
            rescale=rescale,
            approximation=approximation,
            class_weight=class_weight,
        )
        new = None if target is None else read_target(table(target), rows)
        model.fit(rows, y, X_target=new, sample_weight=weights).save(output)
    rates = model.absence_rates_
    print(
        f"Trained on {len(y):,} rows. {(rates > 0.5).sum():,} of {len(rates):,} features are "
        f"present less than half as often in the target.\n"
        f"Saved the model to {without_secrets(output)}"
    )
