"""Make a frozen model work on new data.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sourceward._errors import SourcewardError, SourcewardWarning, saying_what_to_install

if TYPE_CHECKING:
    from sourceward._api.adapter import Adapter
    from sourceward._api.adapting import adapt
    from sourceward._api.loading import load
    from sourceward._api.transport_map import TransportMap
    from sourceward._classifiers.absence import FeatureAbsenceClassifier
    from sourceward._classifiers.importance import ImportanceWeightedClassifier
    from sourceward._deployment.deployment import Deployment
    from sourceward._io.inputs import Profile, profile
    from sourceward._io.table_file import TableFile
    from sourceward._models.caller import ScoreColumn

__version__ = "2.0.0"

__all__ = [
    "Adapter",
    "Deployment",
    "FeatureAbsenceClassifier",
    "ImportanceWeightedClassifier",
    "Profile",
    "ScoreColumn",
    "SourcewardError",
    "SourcewardWarning",
    "TableFile",
    "TransportMap",
    "adapt",
    "load",
    "profile",
]

_HOMES = {
    "Adapter": "_api.adapter",
    "Deployment": "_deployment.deployment",
    "FeatureAbsenceClassifier": "_classifiers.absence",
    "ImportanceWeightedClassifier": "_classifiers.importance",
    "Profile": "_io.inputs",
    "ScoreColumn": "_models.caller",
    "TableFile": "_io.table_file",
    "TransportMap": "_api.transport_map",
    "adapt": "_api.adapting",
    "load": "_api.loading",
    "profile": "_io.inputs",
}


@saying_what_to_install
def __getattr__(name: str) -> Any:
    if name in ("baselines", "datasets", "repairs"):
        return importlib.import_module(f"sourceward.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'sourceward' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sourceward.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
