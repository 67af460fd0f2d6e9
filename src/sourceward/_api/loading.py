"""`load`: open whatever sourceward saved."""

from typing import Any

from sourceward._api.adapter import Adapter
from sourceward._data.table_profile import TableProfile
from sourceward._errors import InputError, is_installed, saying_what_to_install
from sourceward._io.inputs import Profile
from sourceward._locations import FilePath
from sourceward._models.caller import ScoreColumn
from sourceward._runtime import saving
from sourceward._runtime.binding import bind
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.summaries import with_sound_cells_spared
from sourceward._value import Value


def kinds_for(path: FilePath) -> dict[str, type[Value]]:
    """A classifier's module is imported only for a classifier, since it needs SciPy."""
    kinds: dict[str, type[Value]] = {"adapter": Fitted, "profile": TableProfile}
    if saving.saved_kind(path) in kinds:
        return kinds
    if saving.saved_kind(path) == "classifier" or is_installed("sourceward._classifiers"):
        from sourceward._classifiers.encoding import LinearModel

        kinds["classifier"] = LinearModel
    return kinds


@saying_what_to_install
def load(path: FilePath, model: Any = None, *, other_model: bool = False) -> Any:
    """Open a saved adapter, profile or classifier. No code in the file is ever run.

    Parameters
    ----------
    path : str or path
    model : optional
        For an adapter, the model that it was fitted with; another one is an error.
        Without it, the adapter can transform, report, check and export, but not predict.
        One that was fitted on a `ScoreColumn` needs none.
    other_model : bool
        Take a model that scores differently. Any correction was learned for the old one.

    Returns
    -------
    Adapter, Profile or FeatureAbsenceClassifier
        Whichever the file holds.
    """
    value = saving.load(path, kinds_for(path))
    if isinstance(value, Fitted):
        value = with_sound_cells_spared(value)
        if model is None and value.output and value.output.score_column:
            model = ScoreColumn(value.output.score_column)
        return Adapter(value, model, None if model is None else bind(value, model, other_model))
    if model is not None:
        raise InputError(f"{path} is not an adapter, so it takes no model. Leave the model out.")
    if isinstance(value, TableProfile):
        return Profile(value)
    from sourceward._classifiers.absence import FeatureAbsenceClassifier

    return FeatureAbsenceClassifier._restored(value)
