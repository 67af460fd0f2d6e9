"""Numbers in text, read by an engine in the steps of `_data/numerals.py`."""

from sourceward._data import numerals
from sourceward._data.levels import MISSING_WORDS
from sourceward._export.lowering import column_behind
from sourceward._export.sql_dialects import Dialect
from sourceward._export.sql_nodes import Stored, native
from sourceward._runtime.expressions import Arriving, Constant, Expression, Parsed, choose, lookup


def from_text(node: Parsed, dialect: Dialect) -> Expression:
    cell, mark = node.operand, numerals.MARKS[node.decimal]
    cell = Stored("text", cell.column.name) if isinstance(cell, Arriving) else cell
    plain = native("text", "TRANSLATE(LOWER({0}), {1}, {2})", cell, *numerals.LOOKALIKES)
    text: Expression = native("text", "(' ' || {0})", plain)
    for written, whole in numerals.with_leading_zeros(node.decimal):
        text = _replaced(text, written, whole)

    def extracted(pattern: str) -> Expression:
        return native("text", f"COALESCE({dialect.extract}, '')", text, pattern)

    start = numerals.BEFORE_A_NUMBER
    before = extracted(f"^({start})")
    digits = extracted(f"^{start}({numerals.number_pattern(node.decimal, dialect.plain_group)})")
    around = "({1} || '#' || SUBSTR({0}, LENGTH({1}) + LENGTH({2}) + 1))"
    form = _replaced(native("text", around, text, before, digits), " ", "")
    if node.doubts:
        pattern = f"^({numerals.doubtful_pattern(node.doubts)})$"
        doubtful = native("text", f"COALESCE({dialect.extract}, '')", digits, pattern)
        digits = native("text", "CASE WHEN {0} = '' THEN {1} ELSE '' END", doubtful, digits)
    for separator in numerals.separators(node.decimal):
        digits = _replaced(digits, separator, "")
    digits = digits if mark == "." else _replaced(digits, mark, ".")
    nothing = Constant("number", None)
    scales, offsets = ({key: own[at] for key, own in node.forms.items()} for at in (0, 1))
    number: Expression = native("number", "CAST(NULLIF({0}, '') AS {double})", digits)
    number *= lookup(form, scales, nothing)
    number += lookup(form, offsets, nothing) if any(offsets.values()) else 0.0
    if node.empties:
        return number
    cause = f"Column {column_behind(node)!r} holds a cell that cannot be read as a number: "
    error = native("number", f"CAST({dialect.error} AS {{double}})", cause, cell)
    blank = lookup(native("text", "TRIM({0})", plain), dict.fromkeys(MISSING_WORDS), error)
    return choose(number.is_missing(), blank, number)


def _replaced(text: Expression, old: str, new: str) -> Expression:
    return native("text", "REPLACE({0}, {1}, {2})", text, old, new)
