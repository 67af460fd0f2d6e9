"""A trained `FeatureAbsenceClassifier` as a value that can be saved."""

from sourceward._classifiers.encoding import Encoding
from sourceward._value import Floats, Scalar, Value, require


class LinearModel(Value, frozen=True):
    """`settings` are the constructor's arguments; those that are dicts are in `mappings`."""

    encoding: Encoding
    classes: tuple[Scalar, ...]
    weights: Floats
    intercepts: Floats
    absence_rates: Floats
    shrinkage: Floats
    n_iter: int
    settings: dict[str, Scalar | list[Scalar] | None]
    mappings: dict[str, list[tuple[Scalar, float]]]

    def __post_init__(self) -> None:
        n_features, n_classes = len(self.encoding.feature_names), len(self.classes)
        require(
            n_classes > 1 and len(self.intercepts) == (1 if n_classes == 2 else n_classes),
            "classes do not match",
        )
        require(len(self.weights) == n_features * len(self.intercepts), "lengths differ")
        require(len(self.absence_rates) == len(self.shrinkage) == n_features, "lengths differ")
