"""Between version 1 and the latest, as plain data. Only adapters differ in their layout."""

import re
from typing import Any

import msgspec

from sourceward._format import version1

Content = dict[str, Any]
# Version 1 has no field for a stamp. As a last note, it does not keep release 1.0 from the file.
_STAMP_NOTE = "Fitted on {date} by sourceward {version}."
_STAMP_PATTERN = _STAMP_NOTE.format(date=r"(?P<date>\S+)", version=r"(?P<version>\S+)")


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


def downgraded(kind: str, content: Content) -> Content | None:
    """None if it holds anything that version 1 cannot."""
    try:
        older = _with_scoring(content) if kind == "adapter" else content
        msgspec.convert(older, version1.KINDS[kind])
    except (KeyError, msgspec.ValidationError):
        return None
    return older


def _only_respells(feature: Content, spellings: dict[Any, dict[str, str]]) -> bool:
    """Version 1 needed a map beside a column's spellings, for `transform` to write them out."""
    origins, unseen = feature["map"].get("origins"), feature["map"].get("unseen", "keep")
    return (
        origins is not None
        and unseen == "keep"
        and set(origins) == set(spellings.get(feature["name"], [None]))
    )


def _with_scoring(content: Content) -> Content:
    """Whatever is not moved stays where version 1 refuses it, or raises KeyError."""
    rest, plan = dict(content), dict(content["plan"])
    del rest["plan"]
    if stamp := rest.pop("stamp", None):
        notes = [*rest["findings"].get("notes", ()), _STAMP_NOTE.format(**stamp)]
        rest["findings"] = rest["findings"] | {"notes": notes}
    steps, schema = plan.pop("row_steps", ()), plan.pop("schema")
    spellings = {s["column"]: dict(s["pairs"]) for s in steps if s["step"] == "respell"}
    maps = [step for step in steps if step["step"] != "respell"]
    features = [_feature(step) for step in maps]
    mapped = {feature["name"] for feature in features}
    features += [
        {"name": n, "map": _respelling_map(found)}
        for n, found in spellings.items()
        if n not in mapped
    ]
    texts = {column["name"]: column for column in schema["columns"] if column["dtype"] == "text"}
    columns = [
        texts[c["name"]] | {"spellings": spellings[c["name"]]} if c["name"] in spellings else c
        for c in schema["columns"]
    ]
    inputs = {
        "schema": schema | {"columns": columns},
        "features": features,
        "dice": plan.pop("row_hash"),
    }
    scoring = {"inputs": inputs, "draws": plan.pop("draws", 1)}
    for step in map(dict, plan.pop("score_steps", ())):
        field = {"correction": "correction", "map_scores": "score_map"}[step.pop("step")]
        if transports := step.get("transports"):
            maps += transports
            step["transports"] = [_feature(transport) for transport in transports]
        scoring[field] = step["map"] if field == "score_map" else step
    if any(step.get("averages") for step in maps):
        inputs["block_output"] = "mean"
    return rest | plan | {"scoring": scoring}


def _feature(step: Content) -> Content:
    if step["step"] not in ("map_numbers", "map_levels"):
        raise KeyError(step["step"])
    others = {key: step[key] for key in step if key not in ("step", "column", "averages")}
    return {"name": step["column"], **others}


def _respelling_map(spellings: dict[str, str]) -> Content:
    images = list(dict.fromkeys(spellings.values()))
    place = {image: at for at, image in enumerate(images)}
    return {
        "type": "levels",
        "origins": list(spellings),
        "images": images,
        "starts": list(range(len(spellings) + 1)),
        "destinations": [place[image] for image in spellings.values()],
        "shares": [1.0] * len(spellings),
    }
