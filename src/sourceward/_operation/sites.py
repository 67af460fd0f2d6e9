"""Check each site's rows against what was fitted for that site, and count the rows of others."""

import dataclasses

from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._data.privacy import FEW_ROWS, identifiers, neutral_names
from sourceward._data.table_profile import FEWEST_ROWS
from sourceward._errors import InputError, listed
from sourceward._models.black_box import BlackBox
from sourceward._operation.result import Alert, CheckResult
from sourceward._operation.rows import RISK, check_rows, mended_columns
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.mended import Watch
from sourceward._runtime.serving import fallback_of
from sourceward._runtime.steps import Stage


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
        alerts += (dataclasses.replace(a, site=name) for a in mended_columns(watch, site))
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
    alerts.sort(key=lambda alert: alert.kind != "fixed_upstream")
    return CheckResult(n_rows, tuple(alerts), {}, None, doubts, remarks, results)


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
