"""From the judge's verdicts to findings: repairs that are applied or suggested, and trouble."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sourceward._data.column_profile import NumberProfile
from sourceward._data.levels import by_key
from sourceward._data.schema import Name
from sourceward._data.table_profile import is_identifier
from sourceward._fit.problem import Problem
from sourceward._fit.repair import reasons
from sourceward._fit.repair.chains import NEARLY_ALL, Chain, Chains
from sourceward._fit.repair.codes import as_written, lone_codes, share_of
from sourceward._fit.repair.dates import lost_dates
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.judge import APPLIED, NAMED
from sourceward._fit.repair.measures.names import spelling_key
from sourceward._fit.repair.stated_units import Stated, stated
from sourceward._fit.repair.texts import units_read_by
from sourceward._fit.repair.verdicts import Option, Verdict, verdicts
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.recode import Replace, Respell
from sourceward._runtime.steps.rename import Rename

# Each costs a fit of small trees. Past this many, the table is of another kind, not broken.
MOST_FILLED = 10
# Labels test a repair from this chance that it is right.
WORTH_A_TEST = 0.15
# A column that loses this share of its cells is troubled, though the rest is repaired.
NOTABLY_LOST = 0.1
# So is one whose repair of some cells is not expected to bring it closer than this.
FAR_OFF = 0.2


@dataclass(frozen=True)
class Finding:
    """What was found in a column, with the `chain` that would repair it.

    Attributes
    ----------
    state : str
        "applied", "suggested", "doubtful" (shown only if labels back it), "refuted" (by labels) or
        "left".
    text : str
        The facts in words. `doubt` says why a repair is not applied.
    partners : tuple
        The columns whose repairs stand or fall with this one.
    is_troubled : bool
        It looks broken, and nothing that is known to help restores it.
    is_estimate : bool
        The chain's constants were fitted, and are not known to be the true ones.
    """

    column: Name
    state: str
    text: str
    chain: Chain = ()
    partners: tuple[Name, ...] = ()
    doubt: str | None = None
    is_troubled: bool = False
    is_estimate: bool = False

    @property
    def reason(self) -> str:
        return self.text + (f"; but {self.doubt}" if self.doubt else "")

    @property
    def is_an_applied_exchange(self) -> bool:
        return self.state == "applied" and any(isinstance(step, Rename) for step in self.chain)

    def only_suggested(self, doubt: str) -> "Finding":
        return replace(self, state="suggested", doubt=doubt) if self.state == "applied" else self


def respellings(problem: Problem) -> Iterator[Finding]:
    """What reading a file forgave must be forgiven in frames and exports too, by any strategy.

    `auto` forgives more, and in any form of rows. Neither needs a judge.
    """
    source, target, plan = problem.source.profile, problem.target.profile, problem.plan
    for name, origin in plan.origins.items():
        is_declared = name in plan.declared or name in problem.settled
        is_open = is_declared or name in problem.asked or name == problem.settings.by
        if origin is None or not is_open or name not in plan.schema.features:
            continue
        if is_identifier(name, source, target):
            continue
        levels = dict(problem.arriving.spellings.get(origin, {}))
        is_levels = plan.schema.features[name] == "category"
        if problem.settings.strategy == "auto" and is_levels and not is_declared:
            new = [level for level in target[name].names if level not in source[name].position]
            known = by_key(source[name].names, spelling_key) if new else {}
            levels |= {level: known[key] for level in new if (key := spelling_key(level)) in known}
        if levels:
            text = f"levels are spelled differently: {reasons.pairs(levels)}"
            yield Finding(name, "applied", text, [Respell(name, tuple(levels.items()))])


def judged(problem: Problem) -> tuple[list[Finding], dict[Name, float]]:
    """The findings on the columns that are not declared, and the chance that each is broken."""
    plan, settings = problem.plan, problem.settings
    moved = {n for name in (*plan.renames, *plan.readers) for n in (name, *plan.inputs_of(name))}
    moved.update(
        plan.by_column.keys() - {s.column for s in plan.row_steps if isinstance(s, Respell)}
    )
    left_out = {settings.score_column, settings.by}
    examination = Examination(problem.source, problem.target, left_out, _stated(plan), moved)
    names = set(plan.schema.features).difference(plan.declared, settings.traits, problem.settled)

    def is_repairable(name: Name) -> bool:
        """Of the columns that cannot be mapped, only the dead ones are."""
        cells = problem.target.profile[name]
        is_dead = cells and (cells.n_distinct < 2 or cells.missing_share >= NEARLY_ALL)
        is_open = name in problem.asked and name in plan.schema.types
        return is_open and bool(name in problem.transports or is_dead)

    repairable = set(filter(is_repairable, names))
    found = verdicts(examination, names, repairable)
    n_dead = sum(v.is_named and name not in problem.transports for name, v in found.items())
    findings: list[Finding] = []
    for name, verdict in found.items():
        chains = Chains(name, problem, examination, may_fill=n_dead <= MOST_FILLED)
        findings += _of_column(verdict, chains, name in repairable)
    lost = lost_dates(problem.source.profile, problem.target.profile, names)
    findings += (Finding(name, "left", text, is_troubled=True) for name, text in lost.items())
    unexamined = (name for name in problem.undeclared if name not in found and name not in lost)
    findings += (Finding(n, "left", reasons.shifted(problem.is_shifted(n))) for n in unexamined)
    return findings, {name: round(verdict.broken, 3) for name, verdict in found.items()}


def stated_units(plan: Plan, name: Name) -> Stated:
    """Those of the model's column, and those that its origin's header or cells state."""
    steps: Any = plan.readers.get(name)
    return stated(name, plan.origins[name], units_read_by(steps[-1]) if steps else ())


def _stated(plan: Plan) -> dict[Name, Stated]:
    """Of the columns that are as they were read, under another name or from text."""
    return {
        name: stated_units(plan, name)
        for name in {*plan.renames, *plan.readers}
        if plan.schema.features[name] == "number" and not plan.steps_once_read(name, Stage.PREPARE)
    }


def _of_column(verdict: Verdict, chains: Chains, is_repairable: bool) -> Iterator[Finding]:
    name, problem, examination = verdict.name, chains.problem, chains.examination
    verdict = _by_its_likeliest(verdict) if problem.plan.readers.get(name) else verdict
    found = list(_repairs(verdict, chains)) if is_repairable else []
    yield from found
    if any(finding.state in ("applied", "suggested") for finding in found):
        return
    if verdict.is_named:
        yield Finding(name, "left", reasons.trouble(verdict, examination), is_troubled=True)
    elif name in problem.transports:
        yield Finding(name, "left", reasons.sound(verdict, examination, problem.is_shifted(name)))


def _by_its_likeliest(verdict: Verdict) -> Verdict:
    """The model could never read a column of text, so to leave its numbers as they are is one more
    guess. A formula is applied if it is likelier than all else together."""
    best = next(iter(verdict.doubtful), None)
    if verdict.sure or not (best and best.keeps_order and best.chance > 0.5):
        return verdict
    return replace(verdict, sure=best, doubtful=())


def _repairs(verdict: Verdict, chains: Chains) -> Iterator[Finding]:
    """The sure repair, and the others. The best of those is suggested if it is likely enough."""
    name, examination, sure = verdict.name, chains.examination, verdict.sure
    may_suggest = verdict.is_named
    if verdict.chance >= APPLIED and (lost := chains.unreadable(sure)):
        # A value for blank cells would reach the unreadable ones too.
        pairs: Any = {new: old for new, old in sure.levels.items() if new} if sure else {}
        sure = replace(sure, levels=pairs) if sure and pairs else None
        texts = [reasons.repair(sure, verdict, examination)] if sure else []
        text = "; ".join([*texts, reasons.unreadable(*lost)])
        chain = chains.of_levels(sure.levels if sure else {}, unseen="missing")
        yield Finding(name, "applied", text, chain, is_troubled=lost[1] >= NOTABLY_LOST)
    elif sure and (chain := chains.of(sure, is_applied=True)):
        text = reasons.repair(sure, verdict, examination) + reasons.of_chain(sure, chain)
        left = list(_faults_left(sure, chain, verdict, examination))
        text = "; ".join([text, *left])
        finding = Finding(name, "applied", text, chain, sure.partners, is_troubled=bool(left))
        finding = replace(finding, is_estimate=sure.is_estimate)
        yield finding if chains.helps(sure) else _unproven(finding)
    elif may_suggest and _is_emptied(verdict) and chains.can_fill:
        finding = Finding(name, "applied", reasons.trouble(verdict, examination), [Fill()])
        if verdict.chance < APPLIED:
            finding = replace(finding, state="suggested", is_troubled=True)
        yield finding if verdict.chance < APPLIED or chains.filling_helps() else _unproven(finding)
        may_suggest = False
    for option in verdict.doubtful:
        if option.chance >= WORTH_A_TEST and (chain := chains.of(option)):
            is_shown = may_suggest and option.chance >= NAMED * verdict.chance / 2
            text = reasons.repair(option, verdict, examination) + reasons.of_chain(option, chain)
            state, may_suggest = ("suggested", False) if is_shown else ("doubtful", may_suggest)
            is_lost = is_shown and Fill() in chain and len(chain) == 2
            finding = Finding(name, state, text, chain, option.partners, is_troubled=is_lost)
            yield replace(finding, is_estimate=option.is_estimate)


def _faults_left(
    sure: Option, chain: Chain, verdict: Verdict, examination: Examination
) -> Iterator[str]:
    """What a sure repair leaves wrong, in words. Any of these keeps the column troubled."""
    if sure.measured["after_changed"] < NEARLY_ALL and sure.closeness < FAR_OFF:
        yield "that may not be all that is wrong with it"
    if _is_emptied(verdict) and not any(isinstance(step, Fill) for step in chain):
        yield f"it has also lost cells: {reasons.gaps(verdict.measured)}"
    if sure.levels:
        column = examination.levels[verdict.name]
        paired = {new for option in (sure, *verdict.doubtful) for new in option.levels}
        left = [n for n in column.new if n not in paired and n not in column.source.position]
        if (share := float(column.target.shares_of(left).sum())) >= NOTABLY_LOST:
            yield reasons.unpaired(left, share)


def _is_emptied(verdict: Verdict) -> bool:
    return reasons.is_emptied(verdict.measured) and not verdict.exchange


def _unproven(finding: Finding) -> Finding:
    return replace(finding.only_suggested(reasons.NO_SKILL), is_troubled=True)


def without_a_source(problem: Problem) -> Iterator[Finding]:
    """What a column shows by itself, where there is no source to compare it with."""
    summary: Any
    for name, summary in problem.target.profile.by_name.items():
        yield Finding(name, "left", "there is no source to compare it with")
        if summary is None or name not in problem.asked:
            continue
        if summary.missing_share >= NEARLY_ALL:
            text = f"{reasons.percent(summary.missing_share)} of its cells are missing"
            yield Finding(name, "suggested", text, [Fill()], doubt=reasons.SCORED)
        elif isinstance(summary, NumberProfile) and (codes := lone_codes(summary)):
            plain, share = map(as_written, codes), sum(share_of(summary, code) for code in codes)
            step = Replace(name, tuple((code, None) for code in plain))
            text = (
                f"{reasons.values(codes)}, in {reasons.percent(share)} of its filled cells, looks "
                "like a code for a missing one"
            )
            yield Finding(name, "suggested", text, [step], doubt=reasons.SCORED)
