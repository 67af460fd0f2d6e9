"""Format version 1, as release 1.0 wrote it, and its upgrade to the latest as plain data.

These structs never change. They only say what a file may hold, and the values that it is upgraded
to check the rest. Later versions only add fields to version 2, so they need no upgrade.
"""

import re
from typing import Any, Literal

import msgspec

Name = str | int
Scalar = str | int | float | bool
Floats = list[float]

Content = dict[str, Any]
# Version 1 has no field for a stamp, and holds it as the last note.
_STAMP_PATTERN = r"Fitted on (?P<date>\S+) by sourceward (?P<version>\S+)."


class Frozen(msgspec.Struct, forbid_unknown_fields=True):
    pass


class ColumnType(Frozen):
    name: Name
    kind: Literal["number", "category", "time", "other"]
    dtype: Literal[
        "float64", "float32", "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16",
        "uint8", "bool", "text", "datetime", "date", "duration", "other",
    ]  # fmt: skip
    storage: Literal["default", "object", "object_with_none", "nullable"] = "default"
    levels: list[str] | None = None
    ordered: bool = False
    time_zone: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "us"
    spellings: dict[str, str] = msgspec.field(default_factory=dict)


class Block(Frozen):
    name: str
    columns: list[Name]


class Schema(Frozen):
    container: Literal["pandas", "polars", "arrow", "numpy", "sparse"]
    columns: tuple[ColumnType, ...]
    blocks: tuple[Block, ...] = ()
    model_names: tuple[Name, ...] = ()


class NumberProfile(Frozen, tag="numbers"):
    values: Floats
    weights: Floats
    missing: float
    whole: bool
    between: Floats | None = None


class LevelProfile(Frozen, tag="levels"):
    names: list[str]
    weights: Floats
    missing: float
    unlisted: float = 0.0


class TableProfile(Frozen):
    schema: Schema
    summaries: tuple[NumberProfile | LevelProfile | None, ...]
    n_rows: int
    weight: float
    squared_weight: float


class NumberMap(Frozen, tag="numbers"):
    knots: Floats
    images: Floats
    tail_slope: float = 0.0
    whole: bool = False


class LevelMap(Frozen, tag="levels"):
    origins: list[str]
    images: list[str]
    starts: list[int]
    destinations: list[int]
    shares: Floats
    unseen: Literal["keep", "missing", "most_frequent", "error"] = "keep"


class FeatureMap(Frozen):
    name: Name
    map: NumberMap | LevelMap


class KeyColumn(Frozen):
    name: Name
    low: float = 0.0
    high: float = 1.0
    levels: list[str] | None = None


class Dice(Frozen):
    seed: int
    columns: tuple[KeyColumn, ...] = ()


class TableMap(Frozen):
    schema: Schema
    features: tuple[FeatureMap, ...]
    dice: Dice
    block_output: Literal["draw", "mean"] = "draw"


class View(Frozen):
    mapped: list[Name]
    repaired: bool
    weights: Floats


class Term(Frozen):
    name: Name
    knots: Floats | None
    levels: list[str] | None
    values: Floats


class Correction(Frozen):
    intercept: Floats
    slope: Floats
    views: tuple[View, ...] = ()
    terms: tuple[Term, ...] = ()
    transports: tuple[FeatureMap, ...] = ()
    floor: float | None = None


class Scoring(Frozen):
    inputs: TableMap
    draws: int
    correction: Correction | None = None
    score_map: NumberMap | None = None


class Evidence(Frozen):
    statement: str
    metric: str | None = None
    n_labels: int = 0
    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None


class Step(Frozen):
    column: Name | None
    score: float
    wins: float
    kept: bool


class ColumnFinding(Frozen):
    name: Name
    adapted: bool
    reason: str
    shift: float
    effect: float | None
    source: NumberProfile | LevelProfile | None
    target: NumberProfile | LevelProfile | None
    wasserstein: float | None = None


class Curve(Frozen):
    chart: Literal["scores", "precision_recall", "calibration"]
    label: str
    x: Floats
    y: Floats


class Findings(Frozen):
    strategy: str
    source_rows: float
    target_rows: float
    columns: tuple[ColumnFinding, ...]
    evidence: Evidence
    selection_path: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
    charts: tuple[Curve, ...] = ()


class Output(Frozen):
    task: Literal["binary", "multiclass", "multilabel", "regression"]
    form: Literal["probability", "margin", "vote", "value"]
    width: int
    own_width: int
    predicts_labels: bool
    classes: tuple[Scalar, ...] = ()
    threshold: float | None = None
    scores_decide: bool = True
    positive: Literal[0, 1] = 1


class Recipe(Frozen):
    scoring: Scoring
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None


class Encoding(Frozen):
    schema: Schema
    levels: tuple[list[str] | None, ...]


class LinearModel(Frozen):
    encoding: Encoding
    classes: list[Scalar]
    weights: Floats
    intercepts: Floats
    absence_rates: Floats
    shrinkage: Floats
    n_iter: int
    settings: dict[str, Scalar | list[Scalar] | None]
    mappings: dict[str, list[tuple[Scalar, float]]]


KINDS: dict[str, type[Frozen]] = {
    "adapter": Recipe,
    "profile": TableProfile,
    "classifier": LinearModel,
}


def upgraded(kind: str, content: Content) -> Content:
    msgspec.convert(content, KINDS[kind])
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
