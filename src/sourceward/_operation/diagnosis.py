"""Whether a column that has changed since the fit is broken, by the judge that the fit used.

An adapter keeps no rows, so the new ones are compared with its summaries of the fitted target.
"""

from collections.abc import Collection, Iterator

from sourceward._data.domain import Domain
from sourceward._data.privacy import Privacy
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile
from sourceward._fit.repair import reasons
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.verdicts import Verdict, verdicts
from sourceward._fit.sealing import redaction
from sourceward._operation.alerts import Alert
from sourceward._runtime.fitted import Fitted


def broken_columns(
    fitted: Fitted, rows: TableProfile, changed: Collection[Name]
) -> Iterator[Alert]:
    """`rows` are prepared. Only columns that have `changed` are judged, so none is a new alarm."""
    if not changed:
        return
    count, summaries = fitted.findings.target_rows, fitted.prepared_summaries
    kept = tuple(summaries[name] for name in fitted.schema.features)
    then = TableProfile(fitted.schema, kept, round(count), count, count)
    examination = Examination(Domain(then, None), Domain(rows, None))
    # The summaries no longer show which columns held people's numbers.
    redacted = redaction([rows], Privacy([rows], coded=changed))
    for name, verdict in verdicts(examination, changed, changed).items():
        if verdict.is_named:
            yield Alert(name, "broken", verdict.broken, redacted(_message(verdict, examination)))


def _message(verdict: Verdict, examination: Examination) -> str:
    """No level is named, since results are shared and the other alerts name the common ones."""
    option = verdict.sure
    if option and (option.candidate or option.origin is not None):
        told = reasons.repair(option, verdict, examination)
    elif verdict.name in examination.numbers or reasons.is_emptied(verdict.measured):
        told = reasons.trouble(verdict, examination)
    else:
        is_paired = (option or verdict.doubtful) and verdict.measured["target_distinct"] > 1
        claim = "its levels look renamed or recoded" if is_paired else "looks broken"
        told = f"{claim} ({reasons.percent(verdict.broken, 99)} sure)"
    return told.replace("the target", "this batch").replace("the source", "the fitted target")
