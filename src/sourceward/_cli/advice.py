"""Messages advise in Python's arguments. In the shell they name the flags."""

import json
import re

_ARGUMENT = re.compile(r"`(?:TableFile\(path, )?([A-Za-z_]+)=(?:'([\w.-]+)'|[^`]*?)\)?`")
_RENAMING = re.compile(r"'([^']*)': From\('([^']*)'\)")
_RENAMINGS = re.compile(rf"\{{(?:{_RENAMING.pattern}(?:, )?)+\}}")
_OTHER_FLAGS = {"blocks": "block", "X_target": "target"}


def in_flags(message: str) -> str:
    def flag(found: re.Match[str]) -> str:
        name = _OTHER_FLAGS.get(found[1], found[1]).replace("_", "-")
        return f"--{name} {found[2]}" if found[2] else f"--{name}"

    return _RENAMINGS.sub(_as_toml, _ARGUMENT.sub(flag, message))


def _as_toml(found: re.Match[str]) -> str:
    pairs = (map(json.dumps, pair) for pair in _RENAMING.findall(found[0]))
    lines = (f"{name} = {{ from = {origin} }}" for name, origin in pairs)
    return f"these lines for its TOML file: {'; '.join(lines)}"
