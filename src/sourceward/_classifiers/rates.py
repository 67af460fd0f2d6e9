"""How often each feature that is present in the source goes absent in the target."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from sourceward._classifiers.encoding import magnitudes
from sourceward._data.schema import Name
from sourceward._errors import InputError, require_columns
from sourceward._value import Floats

# Labelled target rows choose one of these factors on every feature's odds of absence.
STRENGTHS = (0.0, 0.25, 1.0, 4.0, 16.0)


def presence(matrix: Any, row_weights: Floats) -> Floats:
    return np.asarray(magnitudes(matrix, 0).T @ row_weights / row_weights.sum())


def estimated_rates(source: Floats, target: Floats) -> Floats:
    """q = max(0, 1 - target presence / source presence); 0 for a feature that the source lacks."""
    return np.where(source > 0, np.maximum(1 - target / np.where(source > 0, source, 1), 0), 0.0)


def learned_rates(source: Floats, target: Floats, target_rows: float) -> Floats:
    """Rates shrunk towards what is usual among the features, by empirical Bayes.

    A feature's count in the target is Poisson around its source presence times a Gamma-distributed
    retention. The Gamma is fitted by maximum likelihood, so a rare feature that merely did not
    turn up is not written off.
    """
    shown = source > 0
    counts, expected = target[shown] * target_rows, source[shown] * target_rows

    def misfit(logs: Floats) -> float:
        shape, rate = np.exp(logs)
        terms = gammaln(shape + counts) - gammaln(shape) + shape * np.log(rate)
        return float(np.mean((shape + counts) * np.log(rate + expected) - terms))

    shape, rate = np.exp(minimize(misfit, np.zeros(2), bounds=[(-6, 9)] * 2).x)
    rates = np.zeros(len(source))
    rates[shown] = np.maximum(1 - (shape + counts) / (rate + expected), 0)
    return rates


def strengthened(rates: Floats, factor: float) -> Floats:
    return rates * factor / (1 - rates + rates * factor) if factor else np.zeros(len(rates))


def given_rates(given: Any, features: list[Name], owners: list[Name]) -> Floats:
    """From one rate, one for each feature, or a dict by feature or by the column that owns it."""
    if isinstance(given, Mapping) or hasattr(given, "to_dict"):
        named = dict(given)
        require_columns(named, [*features, *owners], "the features, for absence_rates")
        given = [
            named.get(f, named.get(owner, 0.0)) for f, owner in zip(features, owners, strict=True)
        ]
    try:
        rates = np.broadcast_to(np.asarray(given, dtype=np.float64), len(features)).copy()
    except (TypeError, ValueError):
        rates = np.array([np.nan])
    if not ((rates >= 0) & (rates <= 1)).all():
        raise InputError(
            "`absence_rates=` must be 'estimate', 'learn', or rates from 0 to 1: one, one for each "
            f"of the {len(features):,} features, or a dict by name."
        )
    return rates
