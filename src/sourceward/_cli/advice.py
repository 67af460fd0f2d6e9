"""Messages advise in Python's arguments. In the shell they name the flags."""

import re

_ARGUMENT = re.compile(r"`(?:TableFile\(path, )?([A-Za-z_]+)=(?:'([\w.-]+)'|[^`]*?)\)?`")
_OTHER_FLAGS = {"blocks": "block", "X_target": "target"}


def in_flags(message: str) -> str:
    def flag(found: re.Match[str]) -> str:
        name = _OTHER_FLAGS.get(found[1], found[1]).replace("_", "-")
        return f"--{name} {found[2]}" if found[2] else f"--{name}"

    return _ARGUMENT.sub(flag, message)
