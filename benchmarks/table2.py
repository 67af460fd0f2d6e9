"""Table 2 of the transport paper: neural networks on Amazon reviews."""

from functools import cache

import numpy as np
import pandas as pd

from benchmarks import amazon, networks, published, table1
from benchmarks.common import arguments, cached, print_table


def main():
    parser = arguments(__doc__)
    parser.add_argument("--width", type=int, choices=[400, 5000], default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    features = amazon.features(options.data, options.width, options.cache)

    @cache
    def source_model(source, seed):
        return networks.train(*features[f"{source}_train"], seed)

    def accuracy(pair, method, seed):
        (old, y_old), (new, y) = features[f"{pair[0]}_train"], features[f"{pair[1]}_test"]
        retrains = method in ("DAN", "DANN")
        model = (
            networks.train(old, y_old, seed, new, method)
            if retrains
            else source_model(pair[0], seed)
        )
        if method in table1.MAPS:
            stored = table1.stored_rows(options.cache, options.width, pair, method)
            new = table1.mapped_target(method, old, new, stored)
        return float(np.mean(model.chances(new).argmax(axis=1) == (y > 0)))

    names = [amazon.pair_name(*pair) for pair in amazon.PAIRS]
    table = pd.DataFrame(index=[*names, "mean"])
    for method, theirs in published.NETWORK.items():
        runs = np.array(
            [
                [
                    cached(
                        options.cache,
                        f"table2 {options.width} {name} {method} {seed}",
                        accuracy,
                        pair,
                        method,
                        seed,
                    )
                    for seed in range(options.seeds)
                ]
                for name, pair in zip(names, amazon.PAIRS, strict=True)
            ]
        )
        table[method] = [
            f"{ours.mean():.3f} ± {ours.std(ddof=1):.3f} ({figure:.3f})"
            for ours, figure in zip(
                [*runs, runs.mean(axis=0)], [*theirs, np.mean(theirs)], strict=True
            )
        ]
    print("Mean ± deviation over seeds (published, at 5,000 features)")
    print_table(table)


if __name__ == "__main__":
    main()
