"""The arithmetic of the row hash, on integers, arrays and expressions alike."""

from typing import Any

MODULUS = 2**31 - 1
SCRAMBLE_ADDEND = 1_013_904_223


def scramble(total: Any) -> Any:
    key = total % MODULUS
    key = (key * key + SCRAMBLE_ADDEND) % MODULUS
    return (key * key + SCRAMBLE_ADDEND) % MODULUS


def roll(key: Any, multiplier: int, offset: int) -> Any:
    return (key * multiplier + offset) % MODULUS
