"""Train the judge from a seed, write it into the package, and print how well it does."""

import argparse

import msgspec

from benchmarks.common import print_table
from sourceward._fit.repair.judge import PATH
from training.cases import cases, renamed_case
from training.forests import train, train_matching
from training.validation import validate, validate_matching


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=32_000)
    options = parser.parse_args()

    examples = cases(options.seed, options.cases)
    pairs = cases(options.seed, options.cases // 4, renamed_case)["matches"]
    print({kind: len(own.about) for kind, own in (examples | {"matches": pairs}).items()})
    judge = train(examples, options.seed) | train_matching(pairs, options.seed)
    PATH.write_bytes(msgspec.json.encode(judge) + b"\n")
    tables = validate(examples, options.seed) | validate_matching(pairs, options.seed)
    for title, table in tables.items():
        print(f"\n{title}\n")
        print_table(table)


if __name__ == "__main__":
    main()
