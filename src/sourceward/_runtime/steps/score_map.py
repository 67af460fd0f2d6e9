"""A monotone map of a model's one score, on the scale of its link."""

from sourceward._data.schema import Schema
from sourceward._models.outputs import Output
from sourceward._runtime.maps.numbers import NumberMap
from sourceward._runtime.steps.expressions import Expression, Piecewise
from sourceward._runtime.steps.score_expressions import Scores, ScoreScope
from sourceward._runtime.steps.step import ScoreStep, Scoring
from sourceward._value import Floats, require

FINEST = 1e-15


class MapScores(ScoreStep, frozen=True, tag="map_scores"):
    map: NumberMap

    def apply(self, scores: Floats, scoring: Scoring) -> Floats:
        return self.mapped(scores, scoring.output)

    def mapped(self, scores: Floats, output: Output) -> Floats:
        return output.from_links(self.map(fine_links(output, scores))[:, None])

    def lower(self, scores: Scores, scope: ScoreScope) -> Scores:
        mapped: Expression = Piecewise("number", scope.links(scores, FINEST)[0], self.map)
        return scope.from_links([mapped.rounded() if self.map.whole else mapped])

    def describe(self) -> str:
        return "the scores are rescaled"

    def check(self, schema: Schema, width: int) -> None:
        require(width == 1, "the score map does not fit")


def fine_links(output: Output, scores: Floats) -> Floats:
    """With hardly any clipping, which would tie the surest rows."""
    return output.links(scores, least=FINEST)[:, 0]
