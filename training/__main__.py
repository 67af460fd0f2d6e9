"""Train the judge from a seed, write it into the package, and print how well it does."""

import argparse

import msgspec

from benchmarks.common import print_table
from sourceward._fit.repair.judge import PATH
from training.cases import cases
from training.forests import train
from training.validation import validate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=32_000)
    options = parser.parse_args()

    examples = cases(options.seed, options.cases)
    print({kind: len(own.about) for kind, own in examples.items()})
    PATH.write_bytes(msgspec.json.encode(train(examples, options.seed)) + b"\n")
    for title, table in validate(examples, options.seed).items():
        print(f"\n{title}\n")
        print_table(table)


if __name__ == "__main__":
    main()
