"""The short form of the report."""

from sourceward._adapter.recipe import Recipe


def as_text(recipe: Recipe) -> str:
    findings = recipe.findings
    lines = [
        f"Adapted {len(recipe.inputs.maps)} of {len(findings.columns)} columns.",
        findings.evidence.statement,
    ]
    lines += [f"  {c.name!r}: {c.reason}" for c in findings.columns]
    return "\n".join([*lines, *findings.notes])
