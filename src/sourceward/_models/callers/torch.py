"""torch modules."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sourceward._errors import ModelError
from sourceward._models.callers.caller import Caller, dense_matrix

_LOCK = threading.Lock()


def module(model: Any) -> Caller:
    return Caller(partial(_scores, model))


def _scores(model: Any, rows: Any) -> Any:
    # Dropout and batch statistics would make a row's result depend on its batch. The lock keeps
    # one thread from switching them on again while another is still scoring.
    with _LOCK:
        if training := [part for part in model.modules() if getattr(part, "training", False)]:
            with suppress(NotImplementedError):  # An exported graph has its mode built in.
                model.eval()
            try:
                return _forward(model, rows)
            finally:
                for part in training:
                    part.training = True
    return _forward(model, rows)


def _forward(model: Any, rows: Any) -> Any:
    import torch

    weight = next((w for w in model.parameters() if w.is_floating_point()), torch.zeros(()))
    cells = dense_matrix(rows).astype(np.float64)
    with torch.no_grad():
        answer = model(torch.tensor(cells, dtype=weight.dtype, device=weight.device))
    if not isinstance(answer, torch.Tensor):
        raise ModelError(
            f"The module returns a {type(answer).__name__}, and does not say which part is the "
            "score. Wrap it in a module that returns that part alone."
        )
    return answer.cpu().double().numpy()
