"""The command line: a thin shell over the public functions."""

import io
import signal
import sys
import traceback
import warnings
from typing import Any

from sourceward._cli.options import in_flags
from sourceward._errors import SourcewardError, SourcewardWarning, printable

EXIT_ERROR = 2


def main() -> None:
    from sourceward._cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Exiting by exception lets an unfinished output remove itself.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with warnings.catch_warnings():
        warnings.simplefilter("default", SourcewardWarning)
        warnings.showwarning = _show_warning
        try:
            app(prog_name="sourceward")
        except (SourcewardError, OSError) as error:
            lines = map(printable, f"Error: {in_flags(str(error))}".split("\n"))
            print(*lines, sep="\n" if getattr(error, "suggestions", None) else " ", file=sys.stderr)
            sys.exit(EXIT_ERROR)
        except Exception:  # Python's own exit code, 1, would read as an alert from check.
            traceback.print_exc()
            sys.exit(EXIT_ERROR)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(in_flags(str(message)))}", file=sys.stderr)
