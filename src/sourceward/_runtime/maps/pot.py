"""POT, without the deep-learning frameworks that importing it would load."""

import functools
import importlib
import os
import sys
import threading
from typing import Any

_SWITCHES = [f"POT_BACKEND_DISABLE_{name}" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")]
_LOCK = threading.Lock()


@functools.cache
def load_pot() -> Any:
    """A copy of our own, so that the user's `import ot` still gets every backend."""
    with _LOCK:
        if "ot" in sys.modules:
            return sys.modules["ot"]
        unset = [name for name in _SWITCHES if name not in os.environ]
        os.environ.update(dict.fromkeys(unset, "1"))
        try:
            return importlib.import_module("ot")
        finally:
            for name in unset:
                del os.environ[name]
            for name in [name for name in sys.modules if name.partition(".")[0] == "ot"]:
                del sys.modules[name]
