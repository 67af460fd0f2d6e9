"""The report's part on a parallel run."""

from typing import Any

from sourceward._runtime.fitted import Agreement, Fitted

# Below this share of like answers, the report does not advise signing off.
SIGNED_OFF = 0.99


def pairs_entry(fitted: Fitted) -> dict[str, Any] | None:
    if (found := fitted.findings.agreement) is None:
        return None
    plan = fitted.plan
    return {
        "statement": statement(found, bool(fitted.output and fitted.output.link.classifies)),
        "n_pairs": found.n_pairs,
        "n_mispaired": found.n_mispaired,
        "same_answers": found.same_answers,
        "same_in_all_pairs": found.same_in_all_pairs,
        "close_scores": found.close_scores,
        "tolerance": found.tolerance,
        "columns": [
            {
                "name": column.name,
                "from": plan.inputs_of(column.name),
                "reproduced": column.reproduced,
                "tested": column.tested,
                "unshown_share": column.unshown,
            }
            for column in sorted(found.columns, key=lambda own: own.reproduced / (own.tested or 1))
        ],
    }


def statement(found: Agreement, classifies: bool) -> str:
    count = found.n_pairs - found.n_mispaired
    told = f"The repairs were learned from {count:,} pairs. Give the model to compare its answers."
    if found.same_answers is not None:
        told = (
            f"The model's answer is the same through both systems in {_share(found.same_answers)} "
            f"of {count:,} {'held-out ' * found.is_held_out}pairs"
        )
        within = f"within {found.tolerance:.2g}"
        close = f"and its score is {within} in {_share(found.close_scores)}"
        told += f", {close}." if classifies else f", to {within}."
    if found.n_mispaired:
        told += (
            f" Another {found.n_mispaired:,} look mispaired, since they differ in many columns at "
            "once"
        )
        with_them = found.same_in_all_pairs
        told += "." if with_them is None else f"; with those it is {_share(with_them)}."
    return told


def advice(found: Agreement) -> str | None:
    if found.same_answers is None:
        return None
    if found.same_answers < SIGNED_OFF:
        return (
            f"The two systems give another answer in {_share(1 - found.same_answers)} of the "
            "pairs. See which columns are not reproduced, or add pairs, before you sign off."
        )
    # The rule of three: no miss in n trials leaves a rate of up to 3 / n.
    bound = 3 / (found.n_pairs - found.n_mispaired)
    if found.same_answers == 1 and bound > 1 - SIGNED_OFF:
        return (
            f"No pair gets another answer, but with so few, up to {_share(bound)} of rows still "
            "could. To show less, add pairs."
        )
    return None


def _share(share: Any) -> str:
    return f"{share:.1%}".replace(".0%", "%") if share < 0.9995 or share == 1 else "over 99.9%"
