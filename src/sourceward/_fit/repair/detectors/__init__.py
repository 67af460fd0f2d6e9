"""Without labels, tell a change of measurement from a change of population.

Every module here is imported, and a class is a detector by being a subclass of `Detector`.
"""

import importlib
import pkgutil

from sourceward._fit.repair.detectors.detector import Detector


def detectors() -> list[Detector]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return [kind() for kind in sorted(Detector.__subclasses__(), key=lambda kind: kind.order)]
