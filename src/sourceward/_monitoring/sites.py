"""Check each site's rows against what was fitted for that site, and count the rows of others."""

import dataclasses

from sourceward._errors import InputError, listed
from sourceward._models.black_box import BlackBox
from sourceward._monitoring.result import Alert, CheckResult
from sourceward._monitoring.rows import RISK, check_rows
from sourceward._profiles.domain import Domain
from sourceward._results.fitted import Fitted
from sourceward._serving.other_sites import fallback_of


def check_sites(fitted: Fitted, box: BlackBox | None, rows: Domain) -> CheckResult:
    """The risk of a false alert is shared out, so that many sites raise no more than one would."""
    assert fitted.plan.sites is not None
    if not (n_rows := rows.profile.n_rows):
        raise InputError("There are no rows to check.")
    known = {name: site for name, site in rows.sites.items() if name in fitted.by_site}
    results = {
        name: check_rows(fitted.by_site[name], box, site, RISK / len(known), fitted.plan)
        for name, site in known.items()
    }
    alerts = [
        dataclasses.replace(alert, site=name)
        for name, result in results.items()
        for alert in result.alerts
    ]
    new = {name: site.profile.n_rows for name, site in rows.sites.items() if name not in known}
    missing = n_rows - sum(site.profile.n_rows for site in rows.sites.values())
    column, fallback = fitted.plan.sites.column.name, fallback_of(fitted.plan)
    if count := sum(new.values()):
        message = f"{count:,} rows are of the new site {listed(new)}, and get {fallback}"
        alerts.append(Alert(column, "new_sites", count / n_rows, message))
    if missing:
        message = f"{missing:,} rows have no site, and get {fallback}"
        alerts.append(Alert(column, "missing_sites", missing / n_rows, message))
    unsure = [name for name, result in results.items() if result.status == "too_few_rows"]
    doubts = tuple(f"site {listed(unsure)} has too few rows to tell" for _ in unsure[:1])
    remarks = tuple(
        f"at {name!r}, {note}" for name, own in results.items() for note in own._remarks
    )
    alerts.sort(key=lambda alert: alert.kind != "fixed_upstream")
    return CheckResult(n_rows, tuple(alerts), {}, None, doubts, remarks, results)
