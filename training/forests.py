"""Fit the judge's forests with LightGBM, and turn them into plain numbers."""

from functools import partial

import lightgbm
import numpy as np

from sourceward._fit.repair.judge import Forest, Judge, best_of_each, rivalry
from training.cases import Examples

USUAL_WIDTH = 14
# A candidate with this error is close to a third, on a scale from 0 to 1.
CLOSE = 0.03

# Where a measure can only speak one way, the trees must too. That carries over to unseen faults.
BROKEN_WITH = {
    "outside": 1, "beyond": 1, "rewritten": 1, "stretch": 1, "spread_change": 1, "shape": 1,
    "sign_change": 1, "past_top": 1, "seen": -1, "spike_growth": 1, "spike_surprise": 1,
    "spike_is_code": 1, "infinite": 1, "agreement_lost": 1, "agreement_kept": -1, "own_kept": -1,
    "ties_kept": -1, "ties_left": -1, "kept_without_worst": -1, "level_surprise": 1,
    "restyled": 1, "reshaped": 1, "respelled": 1, "missing_words": 1, "others_usual_shift": -1,
    "others_kept": 1, "calm_agreement_lost": 1, "jump_growth": 1, "valley_growth": 1,
    "stated_units_differ": 1, "stated_gain": 1,
    "units_gain": 1, "others_units_gain": 1, "others_plainly_broken": 1,
    "stretch_lead": 1, "spread_change_lead": 1, "drift_size_lead": 1, "shape_lead": 1,
    "agreement_lost_lead": 1, "agreement_surprise": 1, "calm_level_surprise": 1,
    "residual_growth": 1, "predicted_spread": 1,
}  # fmt: skip
RIGHT_WITH = {
    "after_outside": -1, "after_beyond": -1, "after_rewritten": -1, "after_landing": 1,
    "after_seen": 1, "after_shape": -1, "after_agreement": 1, "after_agreement_lost": -1,
    "after_agreement_gain": 1, "after_error": -1, "after_suits_name": 1, "after_gap_left": -1,
    "after_rewriting_undone": 1, "after_agreement_behind": -1, "after_fellows_landing": 1,
    "after_calm_agreement_gain": 1, "after_calm_agreement_lost": -1, "after_ties_kept": 1,
    "after_parts_gap": -1, "after_parts_void": 1, "after_valley_undone": 1,
    "after_scatter_undone": 1, "after_is_stated": 1,
    "outside": 1, "rewritten": 1, "stretch": 1,
    **{f"pair_{base}_{part}": 1 for base in ("name", "trait", "unshared", "near")
       for part in ("support", "lead", "claim", "gain")},
    "pair_same_key": 1, "pair_same_but_affix": 1, "pair_same_but_accents": 1,
    "pair_abbreviation": 1, "pair_initials": 1, "restyled": 1, "reshaped": 1,
}  # fmt: skip
SAME_WITH = {
    **{f"{base}_{part}": 1 for base in ("name", "content", "ties")
       for part in ("support", "lead", "claim")},
    **{f"odds_{part}": 1 for part in ("alone", "in_row", "in_column", "together")},
    "words_kept": 1, "words_known": 1, "same_digits": 1, "units_fit": 1, "values_shared": 1,
    "rank_gap": -1, "shape_gap": -1, "scaled_gap": -1, "variety_gap": -1, "ties_gap": -1,
    "ties_kept": 1, "signed_ties_kept": 1, "is_in_place": 1, "is_other_kind": -1,
}  # fmt: skip
# It is only there to be put into words.
UNUSED = ("spike_value",)


def train(examples: dict[str, Examples], seed: int) -> Judge:
    numbers, levels, candidates = (examples[kind] for kind in ("numbers", "levels", "candidates"))
    pairings = examples["pairings"].where(examples["pairings"].about.broken)
    of_broken = candidates.where(candidates.about.broken)
    right = of_broken.where(of_broken.about.right)
    named = right.where(right.measures["after_n_fitted"] == 0)
    closeness = np.exp(-right.about.error / CLOSE) * (0.8 + 0.2 * right.about.exact)
    # Long lists have many rare levels, which matter less.
    shares = np.sqrt(pairings.about.share).clip(0.1, 0.5) * 2

    forest = partial(_forest, seed=seed)
    judge = {
        "broken_numbers": forest(numbers, numbers.about.broken, 450, BROKEN_WITH),
        "broken_levels": forest(levels, levels.about.broken, 250, BROKEN_WITH),
        "right_candidate": forest(of_broken, of_broken.about.right, 550, RIGHT_WITH),
        "right_pairing": forest(pairings, pairings.about.right, 400, RIGHT_WITH, shares),
        "close_candidate": forest(right, closeness, 120, {}),
        "exact_candidate": forest(named, named.about.exact, 80, {}),
    }
    if_broken = judge["right_candidate"].chances(candidates.measures)
    best = best_of_each(if_broken, columns_of(candidates))
    best = candidates.where(np.isin(np.arange(len(if_broken)), best))
    given = forest(best, best.about.broken, 400, BROKEN_WITH | RIGHT_WITH)
    return judge | {"broken_given_candidate": given}


def train_matching(pairs: Examples, seed: int) -> Judge:
    alone = _forest(pairs, pairs.about.right, 200, SAME_WITH, seed=seed)
    measures = pairs.measures | rivalry(alone.chances(pairs.measures), *sides_of(pairs))
    together = _forest(
        Examples.of(measures, pairs.about), pairs.about.right, 80, SAME_WITH, seed=seed
    )
    return {"like_column": alone, "same_column": together}


def sides_of(pairs: Examples) -> list[np.ndarray]:
    return [pairs.about.groupby(["case", side]).ngroup().to_numpy() for side in ("row", "spare")]


def columns_of(candidates: Examples) -> np.ndarray:
    return candidates.about.groupby(["case", "column"]).ngroup().to_numpy()


def weights(examples: Examples) -> np.ndarray:
    """A case has about as many faults however wide it is, which would make every column of a narrow
    table suspect."""
    about = examples.about
    if "broken" not in about:
        return np.ones(len(about))
    wide = np.sqrt(about.width / USUAL_WIDTH)
    each = np.where(about.broken, np.minimum(wide, 1), 1 / np.maximum(wide, 1))
    return np.asarray(about.weight * each)


def _forest(examples: Examples, y, n_trees: int, signs: dict, scale=1, *, seed: int) -> Forest:
    used = [at for at, name in enumerate(examples.names) if name not in UNUSED]
    names = tuple(examples.names[at] for at in used)
    settings = {
        "objective": "cross_entropy", "learning_rate": 0.11, "num_leaves": 28, "max_depth": 8,
        "min_data_in_leaf": 20, "min_sum_hessian_in_leaf": 1, "lambda_l2": 5, "max_bin": 63,
        "feature_fraction": 0.3, "max_delta_step": 4, "seed": seed, "deterministic": True,
        "force_col_wise": True, "verbose": -1, "num_threads": 2,
        "monotone_constraints": [signs.get(name, 0) for name in names],
    }  # fmt: skip
    data = lightgbm.Dataset(
        examples.matrix[:, used], np.asarray(y, float), weight=weights(examples) * scale
    )
    trees = lightgbm.train(settings, data, n_trees).dump_model()["tree_info"]
    return Forest(names, tuple(flattened(tree["tree_structure"]) for tree in trees))


def flattened(root: dict) -> tuple[list, ...]:
    nodes, rows = [root], []
    for node in nodes:
        if "leaf_value" in node:
            rows.append((-1, round(node["leaf_value"], 3), 0))
            continue
        limit = float(f"{np.clip(node['threshold'], -2e6, 2e6):.5g}")
        # Where it never met a missing measure, LightGBM takes one for zero.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else limit >= 0
        rows.append((node["split_feature"], limit, int(missing_left)))
        nodes += [node["left_child"], node["right_child"]]
    return tuple(map(list, zip(*rows, strict=True)))
