"""The `fit` command."""

from typing import Annotated, Any, Literal

from typer import Option

import sourceward as sw
from sourceward._cli import options
from sourceward._cli.options import (
    Blocks,
    Categorical,
    Force,
    Ignore,
    OpenTable,
    Output,
    TrustModel,
    in_flags,
    reads_tables,
    working,
)
from sourceward._errors import InputError, without_secrets
from sourceward._locations import report_suffix


@reads_tables
def fit(
    *,
    table: OpenTable,
    source: Annotated[
        str | None,
        Option(metavar="PATH", help="Rows like the model's training data, or their profile."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="PATH", help="Rows of the new domain, or their profile.")
    ] = None,
    paired: Annotated[
        tuple[str, str] | None,
        Option(
            metavar="OLD NEW",
            help="The same entities through both systems. They also stand in for a --source or a "
            "--target that is not given.",
        ),
    ] = None,
    key: Annotated[
        str | None,
        Option(metavar="COLUMN", help="What joins the --paired files; or OLD_COLUMN=NEW_COLUMN."),
    ] = None,
    output: Output,
    report: Annotated[
        str | None, Option(metavar="PATH", help="Also write the report: .html or .json.")
    ] = None,
    repairs: Annotated[
        str | None, Option(metavar="PATH", help="A TOML file of repairs that you know of.")
    ] = None,
    suggest: Annotated[
        str | None,
        Option(metavar="PATH", help="Also write the repairs and suggestions, to edit."),
    ] = None,
    model: Annotated[str | None, Option(help=options.MODEL_HELP)] = None,
    score_column: Annotated[
        str | None, Option(metavar="COLUMN", help="In place of --model: the column of its scores.")
    ] = None,
    trust_model: TrustModel = False,
    strategy: Annotated[
        Literal["auto", "all", "greedy"],
        Option(
            help="auto repairs faults and learns from any labels. all maps every column. "
            "greedy maps the columns that help on the labels."
        ),
    ] = "auto",
    task: Annotated[
        Literal["binary", "multiclass", "multilabel", "regression"] | None,
        Option(help="Needed only where the model's answers do not show it."),
    ] = None,
    ignore: Ignore = None,
    max_calls: Annotated[int, Option(help="The most model calls a row may cost when served.")] = 8,
    batch_size: Annotated[
        int | None, Option(help="The most rows in one call of the model, in fitting and serving.")
    ] = None,
    max_model_rows: Annotated[
        int | None, Option(help="The most rows that the fit may send to the model.")
    ] = None,
    inputs_only: Annotated[
        bool, Option("--inputs-only", help="Change only the rows, never the scores.")
    ] = False,
    align_scores: Annotated[
        bool, Option("--align-scores", help="Give the scores the source's distribution.")
    ] = False,
    positive_share: Annotated[
        str | None, Option(metavar="SHARE", help="The target's share of positives, or estimate.")
    ] = None,
    random_state: Annotated[int, Option(help="The seed.")] = 0,
    labeled: Annotated[
        str | None, Option(metavar="PATH", help="Target rows with outcomes.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome's column in --labeled.")
    ] = None,
    groups: Annotated[
        str | None, Option(metavar="COLUMN", help="Which labelled rows belong together.")
    ] = None,
    sample_weight: Annotated[
        str | None, Option(metavar="COLUMN", help="How much each labelled row counts.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="When each target and labelled row is from.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Which site each row is from, for many at once.")
    ] = None,
    source_labels: Annotated[
        str | None, Option(metavar="COLUMN", help="The outcome's column in --source.")
    ] = None,
    metric: Annotated[str | None, Option(help="A scikit-learn scorer name.")] = None,
    classes: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="The classes in order, if the model does not name them."),
    ] = None,
    pos_label: Annotated[str | None, Option(help="The class of interest.")] = None,
    threshold: Annotated[
        float | None, Option(help="The score from which that class is chosen.")
    ] = None,
    output_name: Annotated[
        str | None, Option(help="The output of an ONNX model that holds its scores.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Columns that may be mapped; or numeric, or categorical."),
    ] = None,
    categorical: Categorical = None,
    block: Blocks = None,
    p: Annotated[
        int, Option("--p", help="A map sends ties to the median (1) or the mean (2).")
    ] = 1,
    tails: Annotated[
        Literal["clip", "linear"], Option(help="What a map does beyond the fitted range.")
    ] = "clip",
    unseen: Annotated[
        Literal["keep", "missing", "most_frequent", "error"],
        Option(help="What a map does with a level that it has not seen."),
    ] = "keep",
    block_output: Annotated[
        Literal["draw", "mean"], Option(help="A mapped block is one drawn level, or a mean.")
    ] = "draw",
    force: Force = False,
) -> None:
    """Fit an adapter from the target to the source.

    The source is rows like those that the model was trained on, and the target is the new rows.
    Most jobs need only --model, --source, --target and -o.
    """
    if labeled and not label:
        raise InputError(
            "--labeled FILE and --label COLUMN go together. Name the outcome's column."
        )
    if model and score_column:
        raise InputError("--score-column stands for a model that cannot be called. Drop --model.")
    if bool(paired) != bool(key):
        raise InputError("--paired OLD NEW and --key COLUMN go together. Name the column of ids.")
    old, new = paired or (None, None)
    source, target = source or old, target or new
    if target is None:
        raise InputError("--target is needed, unless there are --paired files.")
    if not (source or score_column):
        raise InputError("--source is needed, unless the model is a --score-column.")
    if report:
        report_suffix(report)
    pairs: Any = None
    ignored = [*(options.names(ignore) or ()), *([label] if label and not labeled else [])]
    if old and new and key:
        from sourceward._api.pairs import PairArguments

        first, _, second = key.partition("=")
        pairs = PairArguments(table(old), table(new), (first, second or first))
    inputs = source, target, labeled, model, repairs, old, new
    with working(output, report, suggest, inputs=inputs), options.writing_any_proposal(suggest):
        frozen = None if model is None else options.model_from(model, trust_model)
        adapter = sw.adapt(
            frozen if score_column is None else sw.ScoreColumn(score_column),
            None if source is None else table(source),
            table(target),
            repairs=repairs,
            paired=pairs,
            labeled=None if labeled is None else (table(labeled), label),
            groups=groups,
            sample_weight=sample_weight,
            time=time,
            by=by,
            source_labels=source_labels,
            strategy=strategy,
            columns=options.columns_of(columns),
            categorical=options.names(categorical),
            blocks=options.blocks_of(block),
            ignore=ignored,
            metric=metric,
            task=task,
            classes=options.classes_of(classes),
            pos_label=pos_label,
            threshold=threshold,
            output_name=output_name,
            max_calls=max_calls,
            batch_size=batch_size,
            max_model_rows=max_model_rows,
            inputs_only=inputs_only,
            align_scores=align_scores,
            positive_share=options.number_or_word(positive_share),
            p=p,
            tails=tails,
            unseen=unseen,
            block_output=block_output,
            random_state=random_state,
            force=force,
        )
        adapter.save(output)
        if report:
            adapter.report(report)
        if suggest:
            from sourceward._io.repairs_file import write_repairs

            write_repairs(suggest, adapter._fitted)
    print(in_flags(str(adapter)), f"Saved the adapter to {without_secrets(output)}", sep="\n\n")
