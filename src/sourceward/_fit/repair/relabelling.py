"""Labels say which of the source's levels some unknown ones are, where the judge could not.

The model is asked what each labelled row would score under each level. Every assignment is then
weighed by its likelihood and by the levels' shares in the source. The scores may all be off by one
offset, so only the contrast between levels counts, and a change of population alone shows nothing.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from sourceward._data.levels import Levels, level_value, positions
from sourceward._data.schema import Name
from sourceward._fit.evidence import Validation
from sourceward._fit.loss import Loss
from sourceward._fit.repair import reasons
from sourceward._fit.repair.findings import Finding
from sourceward._fit.repair.judge import APPLIED, NAMED
from sourceward._fit.repair.measures.names import spelling_key
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, spread_places
from sourceward._fit.splitters import RandomFolds
from sourceward._runtime.steps.recode import Replace

MOST_COLUMNS, MOST_UNKNOWN, MOST_IMAGES, FEWEST_ROWS, MOST_ROWS = 3, 4, 5, 8, 500
# The prior odds that a level joins another's image, against taking one of its own.
JOINED = 0.2


def relabellings(repairs: Repairs, scorer: Scorer, validation: Validation) -> Iterator[Finding]:
    schema, chances = repairs.problem.plan.schema, repairs.chances
    broken = [
        name
        for name, chance in sorted(chances.items(), key=lambda item: -item[1])
        if chance >= NAMED and name in schema.types and schema.features[name] == "category"
        if name in repairs.problem.undeclared
    ]
    some = validation.take(spread_places(validation.labelled.rows.n_rows, MOST_ROWS))
    for name in broken[:MOST_COLUMNS]:
        if images := _images(name, repairs, scorer, some):
            dtype = schema.types[name].dtype
            pairs = tuple((new, level_value(old, dtype)) for new, old in images.items())
            text = f"the labels tell what its unknown levels are: {reasons.pairs(images)}"
            if all(isinstance(old, str | int | float) for _, old in pairs):
                yield Finding(name, "doubtful", text, [Replace(name, pairs)])


def _images(name: Name, repairs: Repairs, scorer: Scorer, some: Validation) -> dict[str, str]:
    plan, problem, rows = repairs.plan, repairs.problem, some.labelled.rows
    source, prepared = problem.shown[0][name].compressed(MOST_IMAGES), plan.prepare(rows)
    arrived, served = (
        t.feature_levels(name, plan.schema) for t in (prepared, plan.finish(prepared))
    )
    is_open = (arrived.codes >= 0) & (
        served.places(problem.source.profile[name].position, -1, -1) < 0
    )
    keys = Levels.of(np.where(is_open, arrived.codes, -1), list(map(spelling_key, arrived.names)))
    counts = np.bincount(keys.codes + 1, minlength=len(keys.names) + 1)[1:]
    unknown = [at for at in np.argsort(-counts)[:MOST_UNKNOWN] if counts[at] >= FEWEST_ROWS]
    # Of a long list, the few images that could be tried would seldom hold the true one.
    if not unknown or source.unlisted > source.total / 5 or source.n_distinct < 2:
        return {}
    if not scorer.affords((1 + source.n_distinct) * rows.n_rows, "the tests of suggested repairs"):
        return {}
    groups, links = keys.places(positions([keys.names[at] for at in unknown]), -1, -1), []
    for image in source.names:
        names = [*arrived.names, image]
        tried = Levels.of(np.where(groups >= 0, len(arrived.names), arrived.codes), names)
        scores = scorer.scores_if_accepted(plan.finish(prepared.with_columns({name: tried})))
        if scores is None:
            return {}
        links.append(scorer.output.links(scores))
    ways = np.array(list(product(range(source.n_distinct), repeat=len(unknown))))
    each = np.array(links)[ways[:, groups.clip(0)], np.arange(rows.n_rows)]
    joins = np.array([len(way) - len(set(way)) for way in ways.tolist()])
    prior = np.log(source.shares[ways]).sum(axis=1) + joins * np.log(JOINED)
    loss = Loss.of(some.labelled.outcomes, scorer.output)

    def chances(at: Any) -> Any:
        fit = prior + loss.log_likelihood(each[:, at] + loss.best_offset(each[:, at], at), at)
        weights = np.exp(fit - fit.max())
        return np.array([np.bincount(own, weights) for own in ways.T]) / weights.sum()

    # The same choice must be made without each fold, on which the gain is later measured.
    folds, overall = RandomFolds(some.labelled.outcomes, some.seed), chances(np.arange(rows.n_rows))
    is_sure = overall.max(axis=1) >= APPLIED
    for split in folds.splits:
        is_sure &= chances(split.training).argmax(axis=1) == overall.argmax(axis=1)
    best = zip(unknown, overall.argmax(axis=1), is_sure, strict=True)
    images = {keys.names[at]: source.names[image] for at, image, sure in best if sure}
    levels = (n for n in problem.target.profile[name].names if n not in source.position)
    return {level: images[key] for level in levels if (key := spelling_key(level)) in images}
