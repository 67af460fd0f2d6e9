"""Compare new rows with the target that an adapter was fitted on.

With sites, each one's rows are compared with its own fit, and those of other sites are counted.
"""

import dataclasses
from dataclasses import asdict, dataclass, field
from typing import Any

from msgspec.structs import replace

from sourceward._data.domain import SAMPLE_ROWS, Domain, rows_of
from sourceward._data.privacy import FEW_ROWS, identifiers, neutral_names
from sourceward._data.schema import Name
from sourceward._data.table_profile import FEWEST_ROWS, effective_rows
from sourceward._errors import InputError, listed, printable
from sourceward._models.black_box import BlackBox
from sourceward._operation.alerts import (
    TESTS_A_COLUMN,
    TESTS_OF_SCORES,
    Alert,
    ColumnCheck,
    check_scores,
)
from sourceward._operation.diagnosis import broken_columns
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor, fallback_of
from sourceward._runtime.steps import Stage
from sourceward._runtime.summaries import as_read, prepared_profile

CHECK_VERSION = 1

_HEADLINES = {
    "ok": "look like the fitted target.",
    "too_few_rows": "are too few to tell.",
    "changed": "differ from the fitted target. Consider fitting again.",
    "harmful": "would be harmed by the adapter's repairs. Check the feed, and fit again.",
}

# The chance of any false alert in one check.
RISK = 0.002
_SPOILED = "is in the source's form again, so its repair now spoils it. Was the feed mended?"
_SPARED = "is in the source's form again. Its repair leaves such cells alone, and can be dropped"


@dataclass(frozen=True)
class CheckResult:
    """What `Adapter.check` found.

    Attributes
    ----------
    n_rows : int
    alerts : tuple
        Each has a `column`, a `kind`, a `size` and a `message`; and with `by=`, a `site`.
    columns : dict
        Each column's measurements, whether or not they raise an alert.
    scores : dict or None
        The same for the model's scores, if they were watched.
    sites : dict
        With `by=`, each fitted site's own result, which holds its measurements.
    """

    n_rows: int
    alerts: tuple[Alert, ...]
    columns: dict[Name, dict[str, float]]
    scores: dict[str, float] | None = None
    _doubts: tuple[str, ...] = ()
    _remarks: tuple[str, ...] = ()
    sites: dict[str, "CheckResult"] = field(default_factory=dict)

    @property
    def status(self) -> str:
        """One of "ok", "too_few_rows", "changed", and "harmful" if the adapter now distorts."""
        kinds = {alert.kind for alert in self.alerts}
        if kinds:
            return "harmful" if "fixed_upstream" in kinds else "changed"
        return "too_few_rows" if self._doubts else "ok"

    @property
    def notes(self) -> tuple[str, ...]:
        """What these rows were too few to judge."""
        return (*self._doubts, *self._remarks)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain data that JSON can hold.

        Notes
        -----
        It opens with `format` and `version`. A `shift` is a distance from the fitted target.

        status, n_rows
            The verdict, and the rows behind it.
        alerts
            Each one's `column`, which is null for the scores, `kind`, `size`, `message` and `site`.
        sites
            With `by=`, each fitted site's own check, which holds its `columns` and `scores`.
        notes
            What the rows were too few to judge.
        scores
            Their `shift` and, for a binary model, `alert_rate`; or null if they were not watched.
        columns
            Each one's `name` and `missing_share`; where they apply, `shift`, `rows_out_of_range`,
            `new_levels` and `rows_with_new_levels`.
        """
        return {
            "format": "sourceward check",
            "version": CHECK_VERSION,
            "status": self.status,
            "n_rows": self.n_rows,
            "alerts": [asdict(alert) for alert in self.alerts],
            "notes": list(self.notes),
            "columns": [{"name": name, **measured} for name, measured in self.columns.items()],
            "scores": self.scores,
            "sites": {name: own.to_dict() for name, own in self.sites.items()},
        }

    def __repr__(self) -> str:
        lines = [
            f"{'Scores' if a.column is None else a.column}"
            f"{'' if a.site is None else f' at {a.site!r}'}: {a.message}"
            for a in self.alerts
        ]
        lines += [f"Note: {note}" for note in self.notes]
        headline = f"These {self.n_rows:,} rows {_HEADLINES[self.status]}"
        return "\n  ".join([headline, *map(printable, lines)])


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
    prepared = prepared_profile(fitted.plan, as_read(fitted.plan, rows).profile)
    # An absent column was empty in fitting too, so it raises nothing.
    checks = [ColumnCheck(fitted, column, prepared, risk) for column in watched]
    alerts = _mended_columns(Watch(fitted), rows) if fitted.plan.adapted else []
    mended = {alert.column for alert in alerts}
    alerts += [a for check in checks for a in check.alerts() if a.column not in mended]
    changed = {a.column for a in alerts if a.column is not None and a.column not in mended}
    alerts += broken_columns(fitted, prepared, changed)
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
        tuple(sorted(alerts, key=_urgency)),
        {check.name: check.measured for check in checks},
        scores,
        tuple(doubts or (doubt for check in checks for doubt in check.doubts)),
        tuple(remark for check in checks for remark in check.remarks if not doubts),
    )


def check_sites(fitted: Fitted, box: BlackBox | None, rows: Domain) -> CheckResult:
    """The risk of a false alert is shared out, so that many sites raise no more than one would."""
    assert fitted.plan.sites is not None
    if not (n_rows := rows.profile.n_rows):
        raise InputError("There are no rows to check.")
    known = {name: site for name, site in rows.sites.items() if name in fitted.by_site}
    others = _under_public_names({n: site for n, site in rows.sites.items() if n not in known})
    new = {name: site.profile.n_rows for name, site in others.items()}
    compared = [n for n in new if min(new[n], fitted.findings.source_rows) >= FEWEST_ROWS]
    risk = RISK / max(len(known) + len(compared), 1)
    results = {
        name: check_rows(fitted.by_site[name], box, site, risk, fitted.plan)
        for name, site in known.items()
    }
    alerts = [
        dataclasses.replace(alert, site=name)
        for name, result in results.items()
        for alert in result.alerts
    ]
    watch = Watch(fitted)
    for name, site in others.items():
        alerts += (dataclasses.replace(a, site=name) for a in _mended_columns(watch, site))
    if compared:
        alerts += _against_source(fitted, {name: others[name] for name in compared}, risk)
    missing = n_rows - sum(site.profile.n_rows for site in rows.sites.values())
    column, fallback = fitted.plan.sites.column.name, fallback_of(fitted.plan)
    if count := sum(new.values()):
        message = f"{count:,} rows are of {_new_sites(new)}, and get {fallback}"
        alerts.append(Alert(column, "new_sites", count / n_rows, message))
    if missing:
        message = f"{missing:,} rows have no site, and get {fallback}"
        alerts.append(Alert(column, "missing_sites", missing / n_rows, message))
    unsure = [name for name, result in results.items() if result.status == "too_few_rows"]
    doubts = tuple(f"site {listed(unsure)} has too few rows to tell" for _ in unsure[:1])
    remarks = tuple(
        f"at {name!r}, {note}" for name, own in results.items() for note in own._remarks
    )
    if unseen := {name: size for name, size in new.items() if name not in compared}:
        remarks += (f"the cells of {_new_sites(unseen)} were not examined",)
    alerts.sort(key=_urgency)
    return CheckResult(n_rows, tuple(alerts), {}, None, doubts, remarks, results)


def _urgency(alert: Alert) -> tuple[bool, bool]:
    return alert.kind != "fixed_upstream", alert.kind != "broken"


def _mended_columns(watch: Watch, rows: Domain) -> list[Alert]:
    """By the test that serving makes, so the rows that it refuses are the ones called harmful."""
    sample = rows_of(rows, min(rows.profile.n_rows, SAMPLE_ROWS))
    return [
        Alert(found.column, "fixed_upstream", found.n_spoiled / found.n_rows, _SPOILED)
        if found.n_spoiled
        else Alert(found.column, "unneeded_repair", 0.0, _SPARED)
        for found in watch.mended(sample, harmless_too=True)
    ]


def _under_public_names(sites: dict[str, Domain]) -> dict[str, Domain]:
    """A new site may be a stray cell that names a person."""
    rare = {name for name, site in sites.items() if site.profile.n_rows <= FEW_ROWS}
    names = neutral_names(list(sites), rare | identifiers(sites), "site")
    return dict(zip(names, sites.values(), strict=True))


def _new_sites(sizes: dict[str, int]) -> str:
    named = [name for name, size in sizes.items() if size > FEW_ROWS]
    others = f"{len(sizes) - len(named):,} new sites of {FEW_ROWS} rows or fewer"
    parts = [f"the new site {listed(named)}"] * bool(named) + [others] * (len(named) < len(sizes))
    return " and ".join(parts)


def _against_source(fitted: Fitted, sites: dict[str, Domain], risk: float) -> list[Alert]:
    """No fit describes a new site, so its rows, as the fallback prepares them, meet the source."""
    assert fitted.plan.sites is not None
    plan = fitted.plan.route_of(None)
    skipped = {s.column for s in plan.row_steps if s.stage >= Stage.MAP and s.changes_cells}
    skipped.add(fitted.plan.sites.column.name)
    skipped |= {name for name, old in fitted.source_summaries.items() if old and not old.total}
    columns = tuple(replace(c, target=c.source) for c in fitted.findings.columns)
    findings = replace(fitted.findings, columns=columns, target_rows=fitted.findings.source_rows)
    reference = Fitted(plan, findings)
    return [
        dataclasses.replace(a, site=site, message=f"compared with the source, {a.message}")
        for site, rows in sites.items()
        for a in check_rows(reference, None, rows, risk).alerts
        if a.column not in skipped
    ]
