"""`load`: open whatever sourceward saved."""

from typing import Any

from sourceward._api.adapter import Adapter
from sourceward._classifiers.encoding import LinearModel
from sourceward._data.table_profile import TableProfile
from sourceward._errors import InputError
from sourceward._io.inputs import Profile
from sourceward._locations import FilePath
from sourceward._models.caller import ScoreColumn
from sourceward._runtime import saving
from sourceward._runtime.binding import bind
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.summaries import with_sound_cells_spared
from sourceward._value import Value

KINDS: dict[str, type[Value]] = {
    "adapter": Fitted,
    "profile": TableProfile,
    "classifier": LinearModel,
}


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
    value = saving.load(path, KINDS)
    if isinstance(value, Fitted):
        value = with_sound_cells_spared(value)
        if model is None and value.output and value.output.score_column:
            model = ScoreColumn(value.output.score_column)
        return Adapter(value, model, None if model is None else bind(value, model, other_model))
    if model is not None:
        raise InputError(f"{path} is not an adapter, so it takes no model. Leave the model out.")
    if isinstance(value, LinearModel):
        from sourceward._classifiers.absence import FeatureAbsenceClassifier

        return FeatureAbsenceClassifier._restored(value)
    return Profile(value)
