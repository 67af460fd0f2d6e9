"""Version 1, as release 1.0 wrote it. These structs never change.

They only say what a file may hold. The values that it is upgraded to check the rest.
"""

from typing import Literal

import msgspec

Name = str | int
Scalar = str | int | float | bool
Floats = list[float]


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
