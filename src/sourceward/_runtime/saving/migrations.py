"""From version 1 to the latest, as plain data. Later versions only add fields to version 2."""

import re
from typing import Any

import msgspec

from sourceward._runtime.saving import version1

Content = dict[str, Any]
# Version 1 has no field for a stamp, and holds it as the last note.
_STAMP_PATTERN = r"Fitted on (?P<date>\S+) by sourceward (?P<version>\S+)."


def upgraded(kind: str, content: Content) -> Content:
    msgspec.convert(content, version1.KINDS[kind])
    if kind != "adapter":
        return content
    notes = content["findings"].get("notes")
    if notes and (stamp := re.fullmatch(_STAMP_PATTERN, notes[-1])):
        content["stamp"], content["findings"]["notes"] = stamp.groupdict(), notes[:-1]
    scoring = content.pop("scoring")
    inputs = scoring["inputs"]
    averages = inputs.get("block_output") == "mean"
    blocks = {block["name"] for block in inputs["schema"].get("blocks", ())} if averages else set()

    def step_of(feature: Content) -> Content:
        step = {"step": f"map_{feature['map']['type']}", "column": feature["name"]}
        return (
            step
            | {"map": feature["map"]}
            | ({"averages": True} if feature["name"] in blocks else {})
        )

    spellings = {
        c["name"]: found for c in inputs["schema"]["columns"] if (found := c.pop("spellings", None))
    }
    row_steps = [
        {"step": "respell", "column": name, "pairs": list(found.items())}
        for name, found in spellings.items()
    ]
    row_steps += [
        step_of(feature) for feature in inputs["features"] if not _only_respells(feature, spellings)
    ]
    score_steps = []
    if correction := scoring.get("correction"):
        transports = [step_of(feature) for feature in correction.get("transports", ())]
        score_steps.append(correction | {"step": "correction", "transports": transports})
    if score_map := scoring.get("score_map"):
        score_steps.append({"step": "map_scores", "map": score_map})
    plan = {"schema": inputs["schema"], "row_hash": inputs["dice"], "draws": scoring["draws"]}
    return content | {"plan": plan | {"row_steps": row_steps, "score_steps": score_steps}}


def _only_respells(feature: Content, spellings: dict[Any, dict[str, str]]) -> bool:
    """Version 1 needed a map beside a column's spellings, for `transform` to write them out."""
    origins, unseen = feature["map"].get("origins"), feature["map"].get("unseen", "keep")
    return (
        origins is not None
        and unseen == "keep"
        and set(origins) == set(spellings.get(feature["name"], [None]))
    )
