"""Compare new rows with the target that an adapter was fitted on.

An alert needs a change that is both beyond chance and large enough to matter, so fresh rows from
the same target raise none, whether they are few or many.
"""

from sourceward._data.domain import SAMPLE_ROWS, Domain, rows_of
from sourceward._data.table_profile import FEWEST_ROWS, effective_rows
from sourceward._errors import InputError
from sourceward._models.black_box import BlackBox
from sourceward._operation.columns import TESTS_A_COLUMN, ColumnCheck
from sourceward._operation.result import Alert, CheckResult
from sourceward._operation.scores import TESTS_OF_SCORES, check_scores
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor
from sourceward._runtime.summaries import prepared_profile

# The chance of any false alert in one check.
RISK = 0.002
_SPOILED = "is in the source's form again, so its repair now spoils it. Was the feed mended?"
_SPARED = "is in the source's form again. Its repair leaves such cells alone, and can be dropped"


def check_rows(
    fitted: Fitted,
    box: BlackBox | None,
    rows: Domain,
    risk: float = RISK,
    served: Plan | None = None,
) -> CheckResult:
    """`served` is the whole plan, if `fitted` is one site's part of it."""
    if not rows.profile.n_rows:
        raise InputError("There are no rows to check.")
    watched = [column for column in fitted.findings.columns if column.target is not None]
    risk /= TESTS_A_COLUMN * len(watched) + TESTS_OF_SCORES
    prepared = prepared_profile(fitted.plan, rows.profile)
    # An absent column was empty in fitting too, so it raises nothing.
    checks = [ColumnCheck(fitted, column, prepared, risk) for column in watched]
    alerts = mended_columns(Watch(fitted), rows) if fitted.plan.adapted else []
    mended = {alert.column for alert in alerts}
    alerts += [a for check in checks for a in check.alerts() if a.column not in mended]
    scores = None
    if box is not None and rows.sample is not None:
        scores, of_scores = check_scores(
            fitted, Predictor(served or fitted.plan, box), rows.sample, risk
        )
        alerts += of_scores
    counts = {"checked": effective_rows(rows.profile), "fitted": fitted.findings.target_rows}
    doubts = [
        f"at least {FEWEST_ROWS} rows must be {verb}, and {round(count)} were"
        for verb, count in counts.items()
        if round(count) < FEWEST_ROWS
    ]
    return CheckResult(
        rows.profile.n_rows,
        tuple(sorted(alerts, key=lambda alert: alert.kind != "fixed_upstream")),
        {check.name: check.measured for check in checks},
        scores,
        tuple(doubts or (doubt for check in checks for doubt in check.doubts)),
        tuple(remark for check in checks for remark in check.remarks if not doubts),
    )


def mended_columns(watch: Watch, rows: Domain) -> list[Alert]:
    """By the test that serving makes, so the rows that it refuses are the ones called harmful."""
    sample = rows_of(rows, min(rows.profile.n_rows, SAMPLE_ROWS))
    return [
        Alert(found.column, "fixed_upstream", found.n_spoiled / found.n_rows, _SPOILED)
        if found.n_spoiled
        else Alert(found.column, "unneeded_repair", 0.0, _SPARED)
        for found in watch.mended(sample, harmless_too=True)
    ]
