"""The small language that steps are lowered to, and that SQL and ONNX both render.

A node is one cell of each row. Nodes are compared by identity, so one that is used twice is
computed once. Booleans and number codes are of type "number". Row steps are lowered in a `Scope`,
and score steps in a `ScoreScope`, whose links follow those of `_models/outputs.py`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

from sourceward._data.levels import TRUTH_WORDS, level_number
from sourceward._data.numerals import Decimal
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._models.outputs import SMALLEST_PROBABILITY, Output
from sourceward._runtime.maps import NumberMap
from sourceward._value import Floats

Type = Literal["number", "integer", "text", "truth"]
Operator = Literal[
    "add", "subtract", "multiply", "modulo", "floor", "least", "greatest", "at_most", "equal",
    "either", "is_missing", "convert", "exp", "log", "divide", "sqrt",
]  # fmt: skip


TRUTHS = {"True": 1.0, "False": 0.0, "1": 1.0, "0": 0.0} | {
    word: level_number(truth) for word, truth in TRUTH_WORDS.items()
}


@dataclass(frozen=True, eq=False)
class Expression:
    type: Type

    @property
    def parts(self) -> Sequence["Expression"]:
        return ()

    def __add__(self, other: Any) -> "Expression":
        return self.combined("add", other)

    def __sub__(self, other: Any) -> "Expression":
        return self.combined("subtract", other)

    def __mul__(self, other: Any) -> "Expression":
        return self.combined("multiply", other)

    def __truediv__(self, other: Any) -> "Expression":
        return self.combined("divide", other)

    def __mod__(self, other: Any) -> "Expression":
        return self.combined("modulo", other)

    def combined(self, operator: Operator, other: Any) -> "Expression":
        """With another node, or with a constant of this one's type."""
        other = other if isinstance(other, Expression) else Constant(self.type, other)
        is_test = operator in ("at_most", "equal", "either")
        return Operation("truth" if is_test else self.type, operator, (self, other))

    def floor(self) -> "Expression":
        return Operation(self.type, "floor", (self,))

    def size(self) -> "Expression":
        return self.combined("greatest", self * -1.0)

    def exp(self) -> "Expression":
        return Operation(self.type, "exp", (self,))

    def log(self) -> "Expression":
        return Operation(self.type, "log", (self,))

    def sqrt(self) -> "Expression":
        return Operation(self.type, "sqrt", (self,))

    def rounded(self) -> "Expression":
        return (self + 0.5).floor()

    def clipped(self, low: float, high: float) -> "Expression":
        return self.combined("greatest", low).combined("least", high)

    def is_missing(self) -> "Expression":
        return Operation("truth", "is_missing", (self,))

    def is_unknown(self, marker: float | None) -> "Expression":
        """Missing, or holding the model's own mark for that."""
        missing = self.is_missing()
        return (
            missing
            if marker is None
            else missing.combined("either", self.combined("equal", marker))
        )

    def converted(self, to: Type) -> "Expression":
        """To another type. A number becomes the text that names it as a level."""
        return self if to == self.type else Operation(to, "convert", (self,))


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    """None is a missing cell."""

    value: Any


@dataclass(frozen=True, eq=False)
class Arriving(Expression):
    """A column as it arrives. Fitting saw `levels` in it, or only 0 and 1 if it `is_flag`."""

    column: ColumnType
    levels: Collection[str] = ()
    is_flag: bool = False


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    operator: Operator
    operands: tuple[Expression, ...]

    @property
    def parts(self) -> Sequence[Expression]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Choice(Expression):
    test: Expression
    then: Expression
    otherwise: Expression

    @property
    def parts(self) -> Sequence[Expression]:
        return self.test, self.then, self.otherwise


@dataclass(frozen=True, eq=False)
class Piecewise(Expression):
    """A monotone map of a number that is not missing."""

    operand: Expression
    map: NumberMap

    @property
    def parts(self) -> Sequence[Expression]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class Lookup(Expression):
    """A constant for each of some levels, `missing` for a missing cell, and `otherwise`.

    A level has one option, or several: pairs of a limit and a constant, of which the first whose
    limit is above `draw` is taken. `kept_levels` are known levels that `otherwise` keeps.
    """

    operand: Expression
    options: dict[str, list[tuple[int, Any]]]
    otherwise: Expression
    missing: Any = None
    draw: Expression | None = None
    kept_levels: Sequence[str] = ()

    @property
    def parts(self) -> Sequence[Expression]:
        return self.operand, self.otherwise, *([self.draw] if self.draw else [])


@dataclass(frozen=True, eq=False)
class Entry(Expression):
    """`values[place]`, for a place that is never missing or out of range."""

    place: Expression
    values: Floats

    @property
    def parts(self) -> Sequence[Expression]:
        return (self.place,)


@dataclass(frozen=True, eq=False)
class Parsed(Expression):
    """The number in a text, times the scale of its form and plus the offset. A cell of another
    form is missing if it `empties`, and else stops the work. So does one that it `doubts`."""

    operand: Expression
    decimal: Decimal
    forms: Mapping[str, tuple[float, float]]
    empties: bool
    doubts: str

    @property
    def parts(self) -> Sequence[Expression]:
        return (self.operand,)


def summed(parts: Sequence[Expression]) -> Expression:
    """By halves, since SQL parsers limit how deep a query is."""
    half = len(parts) // 2
    return summed(parts[:half]) + summed(parts[half:]) if half else parts[0]


def choose(test: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Choice(then.type, test, then, otherwise)


def one_of(options: Sequence[Expression], place: Expression, first: int = 0) -> Expression:
    """`options[place - first]`, found by halving, since SQL parsers limit how deep a query is."""
    if all(option is options[0] for option in options):
        return options[0]
    half = len(options) // 2
    lower, upper = one_of(options[:half], place, first), one_of(options[half:], place, first + half)
    return choose(place.combined("at_most", first + half - 1), lower, upper)


def lookup(
    operand: Expression, results: dict[str, Any], otherwise: Expression, missing: Any = None
) -> Expression:
    options = {level: [(0, result)] for level, result in results.items()}
    return Lookup(otherwise.type, operand, options, otherwise, missing)


def with_flags_respelled(by_level: dict[str, Any]) -> dict[str, Any]:
    """What is given for True or False holds for their other spellings, such as 1 and 0."""
    flags = {spelling: str(bool(truth)) for spelling, truth in TRUTHS.items()}
    return {own: by_level[flag] for own, flag in flags.items() if flag in by_level} | by_level


def constant_of(level: str | None, kind: Type) -> Any:
    return level if level is None or kind == "text" else level_number(level)


@dataclass
class Scope:
    """What a step is lowered in. `cells` holds each model column as the earlier steps left it."""

    schema: Schema
    arriving: Callable[[Name], Expression]
    type_of: Callable[[Name], Type]
    draw: Callable[[Name], Expression]
    cells: dict[Name, Expression] = field(default_factory=dict)

    def __getitem__(self, name: Name) -> Expression:
        return self.cells[name] if name in self.cells else self.arriving(name)

    def as_the_models(self, name: Name) -> Expression:
        return (
            self[name].converted("text") if self.type_of(name) == "text" else self.as_number(name)
        )

    def measured(self, name: Name) -> Expression:
        """Missing also where the model's own mark of a missing cell stands."""
        cell, marker = self.as_number(name), self.schema.types[name].missing_marker
        return (
            cell
            if marker is None
            else choose(cell.is_unknown(marker), Constant("number", None), cell)
        )

    def as_number(self, name: Name) -> Expression:
        cell = self[name]
        if cell.type == "text" and self.schema.types[name].dtype == "bool":
            return lookup(cell, TRUTHS, Constant("number", None))
        return cell.converted("number")


# Past this, a chance is 0 or 1 anyway, and PostgreSQL would raise an error for the overflow.
LARGEST_EXPONENT = 300.0

Scores = Sequence[Expression]


@dataclass(frozen=True)
class ScoreScope:
    """What a score step is lowered in: the same views of a row that `Scoring` gives."""

    output: Output
    prepared: Scope
    repaired: Scope
    site: Expression | None

    @property
    def _is_softmax(self) -> bool:
        return self.output.link.picks_one_class and not self.output.link.has_positive

    def links(self, scores: Scores, least: float = SMALLEST_PROBABILITY) -> Scores:
        if self._is_softmax and self.output.form == "margin":
            top = _greatest(scores)
            scores = _shares([_exp(score - top) for score in scores])
        elif self.output.form != "probability":
            return scores
        bounded = (score.clipped(least, 1 - least) for score in scores)
        return [chance.log() - (chance * -1.0 + 1.0).log() for chance in bounded]

    def from_links(self, links: Scores) -> Scores:
        if self.output.form != "probability" and not self._is_softmax:
            return links
        chances = [Constant("number", 1.0) / (_exp(link * -1.0) + 1.0) for link in links]
        if not self._is_softmax:
            return chances
        shares = _shares(chances)
        return [share.log() for share in shares] if self.output.form == "margin" else shares

    def decisions(self, scores: Scores) -> Scores:
        """Class codes, indicators or values, as `Output.decisions` gives them."""
        if self._is_softmax:
            top = _greatest(scores)
            return [_first_at(top, scores, 0)]
        if not self.output.link.has_threshold:
            return scores
        no, yes = Constant("integer", 0), Constant("integer", 1)
        return [choose(score.combined("at_most", self.output.cut), no, yes) for score in scores]


def _greatest(scores: Scores) -> Expression:
    return reduce(lambda first, second: first.combined("greatest", second), scores)


def _exp(exponent: Expression) -> Expression:
    return exponent.clipped(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp()


def _shares(parts: Scores) -> Scores:
    total = summed(parts)
    return [part / total for part in parts]


def _first_at(top: Expression, scores: Scores, first: int) -> Expression:
    if len(scores) == 1:
        return Constant("integer", first)
    half = len(scores) // 2
    best = _greatest(scores[:half])
    earlier, later = (
        _first_at(top, scores[:half], first),
        _first_at(top, scores[half:], first + half),
    )
    return choose(top.combined("at_most", best), earlier, later)
