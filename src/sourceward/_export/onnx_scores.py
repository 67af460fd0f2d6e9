"""A plan's score steps, behind the model in an ONNX graph, whose outputs keep their names."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from sourceward._data.schema import ColumnType
from sourceward._errors import InputError, import_extra, listed
from sourceward._export.lowering import Lowered, lowered_scores
from sourceward._export.onnx_renderer import PREFIX, OnnxRenderer, rename_uses
from sourceward._models.onnx import named_outputs
from sourceward._models.outputs import Output
from sourceward._runtime.binding import bind
from sourceward._runtime.expressions import Arriving, Constant, Expression, ScoreScope, choose
from sourceward._runtime.fitted import Fitted

VOTE_ERROR = 1e-5


class ScoreTail:
    """Takes the model's own outputs under other names, and gives corrected ones under theirs."""

    def __init__(self, fitted: Fitted, rows: Lowered, model: Any) -> None:
        session = import_extra("onnxruntime", "onnx").InferenceSession(model.SerializeToString())
        # This also warns if the graph does not answer as the model that was adapted.
        self._output = bind(fitted, session).output
        self._graph, self._ports = model.graph, {port.name: port for port in model.graph.output}
        self._label, names = named_outputs(session, self._output.name)
        self._zipping = next((n for n in model.graph.node if n.output[:] == names), None)
        if self._zipping is not None and self._zipping.op_type != "ZipMap":
            self._zipping = None
        is_tensor = self._ports[names[0]].type.HasField("tensor_type")
        if len(names) > 1 or not (is_tensor or self._zipping):
            raise InputError(
                f"The model's scores, {listed(names)}, are not one tensor, so they cannot be "
                "corrected in the graph. Convert it with `options={'zipmap': False}`."
            )
        self._name, saved = names[0], fitted.output
        assert saved is not None
        if self._label and saved.link.has_threshold and not saved.scores_decide:
            raise InputError(
                f"The model's rule for {self._label!r} is not known, so it cannot be applied to "
                "corrected scores. Fit again with the model's `threshold=`."
            )
        self.given = [
            Arriving("number", ColumnType(f"{PREFIX}score{at}", "number", "float64"))
            for at in range(max(self._output.own_width, 1))
        ]
        scope = ScoreScope(saved, rows.prepared, rows.repaired, rows.site)
        answer = _from_answer(self.given, saved)
        if saved.form == "probability" and _sums_votes(model.graph):
            answer = list(map(_unanimous, answer))
        scores = lowered_scores(fitted.plan, answer, scope)
        self._answers = _to_answer(list(scores), saved, len(self.given))
        self._decisions = list(scope.decisions(scores)) if self._label else []

    @property
    def roots(self) -> list[Expression]:
        return [*self._answers, *self._decisions]

    def attach(self, nodes: OnnxRenderer) -> None:
        """`nodes` has rendered the row steps, and any arriving columns that the scores read."""
        own = {name: f"{PREFIX}frozen/{name}" for name in (self._name, self._label) if name}
        zipping = self._zipping and helper.make_node("ZipMap", [], [], domain="ai.onnx.ml")
        if self._zipping is not None and zipping is not None:
            zipping.attribute.extend(self._zipping.attribute)
        rename_uses(self._graph, own)
        for node in self._graph.node:
            node.output[:] = [own.get(name, name) for name in node.output]
        raw = own[self._name] if self._zipping is None else self._zipping.input[0]
        wide = nodes.op("Cast", raw, to=TensorProto.DOUBLE)
        matrix = nodes.op("Reshape", wide, np.array([-1, len(self.given)]))
        for at, cell in enumerate(self.given):
            nodes.tensors[cell] = nodes.op("Gather", matrix, np.int64(at), axis=1)
        nodes.render(self.roots, nodes.tensors.__getitem__)
        answers = nodes.op("Reshape", nodes.stacked(self._answers), nodes.op("Shape", raw))
        if zipping is None:
            nodes.op("Cast", answers, output=self._name, to=self._kind(self._name))
        else:
            zipping.input.append(nodes.op("Cast", answers, to=TensorProto.FLOAT))
            zipping.output.append(self._name)
            nodes.nodes.append(zipping)
        if self._label:
            self._attach_label(nodes, self._label, own[self._label])

    def _attach_label(self, nodes: OnnxRenderer, name: str, frozen: str) -> None:
        chosen = nodes.op("Reshape", nodes.stacked(self._decisions), nodes.op("Shape", frozen))
        classes = self._output.classes
        if self._kind(name) == TensorProto.STRING:
            nodes.op("Gather", np.array(list(map(str, classes)), object), chosen, output=name)
            return
        if classes and not any(isinstance(label, str) for label in classes):
            chosen = nodes.op("Gather", np.array(classes, np.int64), chosen)
        nodes.op("Cast", chosen, output=name, to=self._kind(name))

    def _kind(self, name: str) -> int:
        return self._ports[name].type.tensor_type.elem_type


def _sums_votes(graph: Any) -> bool:
    return any(
        node.op_type == "TreeEnsembleClassifier"
        and all(a.s == b"NONE" for a in node.attribute if a.name == "post_transform")
        for node in graph.node
    )


def _unanimous(chance: Expression) -> Expression:
    """A forest's sum in float32 misses 0 and 1 by a hair, and a logit would magnify that."""
    high = choose(chance.combined("at_most", 1 - VOTE_ERROR), chance, Constant("number", 1.0))
    return choose(chance.combined("at_most", VOTE_ERROR), Constant("number", 0.0), high)


def _from_answer(answer: list[Arriving], output: Output) -> list[Expression]:
    if not output.link.has_positive or len(answer) == 1:
        return list(answer)
    return [answer[1] - answer[0] if output.form == "margin" else answer[1]]


def _to_answer(scores: list[Expression], output: Output, width: int) -> list[Expression]:
    if len(scores) == width:
        return scores
    (score,) = scores
    return [score * -0.5, score * 0.5] if output.form == "margin" else [score * -1.0 + 1.0, score]
