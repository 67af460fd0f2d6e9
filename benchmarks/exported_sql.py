"""Seconds that exported queries take on each engine, with its default settings and one core."""

import argparse
import time
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import sourceward as sw
from benchmarks.common import print_table
from sourceward.repairs import Convert, Fill, Missing, Transport

FITTED_ROWS, TABLE_ROWS = 4_000, 10_000


def numbers(n_rows, width, seed):
    random = np.random.default_rng(seed)
    cells = random.normal(size=(n_rows, width)) + random.normal(size=(n_rows, 1))
    return pd.DataFrame(cells).add_prefix("x")


def repaired(width, repairs, change=np.exp, columns=None):
    source, target, rows = (
        numbers(n, width, n) for n in (FITTED_ROWS, FITTED_ROWS + 1, TABLE_ROWS)
    )
    declared = dict.fromkeys(columns or source, repairs)
    return sw.adapt(None, source, change(target), repairs=declared), change(rows), None


def levels():
    random, names = np.random.default_rng(0), np.array([f"level {n}" for n in range(500)])
    source, target = (
        numbers(20_000, 2, at).assign(k=random.choice(names, 20_000, p=random.dirichlet([5] * 500)))
        for at in range(2)
    )
    return sw.adapt(None, source, target, repairs={"k": Transport()}), target[:TABLE_ROWS], None


def corrected():
    random = np.random.default_rng(0)
    source, target = numbers(FITTED_ROWS, 8, 0), numbers(TABLE_ROWS, 8, 1)

    def labels(rows, shift):
        odds = rows.x0 + rows.x1 * rows.x2 + shift * np.sin(2 * rows.x3)
        return (odds + random.logistic(size=len(rows)) > 0) * 1

    y = labels(source, 0)
    target["site"] = random.choice([f"site {n}" for n in range(20)], len(target))
    known = target[:3_000]
    adapted = sw.adapt(
        LogisticRegression().fit(source, y), source, target, by="site",
        labeled=(known, labels(known, 2)), source_labels=y,
    )  # fmt: skip
    return adapted, target.assign(raw=random.random(len(target))), "raw"


CASES = {
    "2 conversions": lambda: repaired(2, Convert(1.8, 32)),
    "2 transport maps": lambda: repaired(2, Transport()),
    "20 transport maps": lambda: repaired(20, Transport()),
    "200 conversions with a missing code": lambda: repaired(200, [Missing(-999), Convert(0.1)]),
    "a map of 500 levels": levels,
    "2 fills by trees": lambda: repaired(
        8, Fill(), lambda rows: rows.mask(rows % 0.01 < 0.002), ["x0", "x1"]
    ),
    "a correction with trees and 20 sites": corrected,
}


@contextmanager
def on_duckdb(_):
    import duckdb

    connection = duckdb.connect(config={"threads": 1})

    def load(rows, copies):
        connection.register("given", rows)
        connection.execute(
            f"CREATE OR REPLACE TABLE t AS SELECT given.* FROM given, range({copies})"
        )

    def after(words):
        return lambda query: connection.execute(f"{words} {query}")

    yield load, {"": after("EXPLAIN ANALYZE"), ", stored": after("CREATE OR REPLACE TABLE o AS")}


@contextmanager
def on_postgres(address):
    import psycopg

    def load(rows, copies):
        kinds = (f"{n} {'float8' if t.kind == 'f' else 'text'}" for n, t in rows.dtypes.items())
        connection.execute("DROP TABLE IF EXISTS pg_temp.given, pg_temp.t")
        connection.execute(f"CREATE TEMP TABLE given ({', '.join(kinds)})")
        with connection.cursor().copy("COPY given FROM STDIN (FORMAT csv)") as copy:
            copy.write(rows.to_csv(index=False, header=False))
        connection.execute(
            f"CREATE TEMP TABLE t AS SELECT given.* FROM given, generate_series(1, {copies}); "
            "ANALYZE t"
        )

    def with_jit(state):
        return lambda query: connection.execute(
            f"SET jit = {state}; EXPLAIN (ANALYZE, TIMING OFF) {query}".encode()
        )

    with psycopg.connect(address, autocommit=True) as connection:
        yield load, {"": with_jit("on"), ", jit=off": with_jit("off")}


@contextmanager
def on_spark(_):
    from pyspark.sql import SparkSession

    session = SparkSession.builder.master("local[1]").getOrCreate()

    def load(rows, copies):
        session.catalog.clearCache()
        table = session.createDataFrame(rows).crossJoin(session.range(copies)).drop("id").cache()
        table.createOrReplaceTempView("t")
        table.count()

    def run(query):
        session.sql(query).write.format("noop").mode("overwrite").save()

    yield load, {"": run}
    session.stop()


def seconds(run, query):
    start = time.perf_counter()
    run(query)
    return time.perf_counter() - start


def main():
    engines = {"duckdb": on_duckdb, "postgres": on_postgres, "spark": on_spark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--postgres", default="", help="the connection string of a server")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options, found = parser.parse_args(), {}
    with engines[options.engine](options.postgres) as (load, runners):
        for name in options.cases:
            with warnings.catch_warnings(action="ignore"):
                adapted, rows, score = CASES[name]()
                query = adapted.to_sql("t", dialect=options.engine, score=score)
                load(rows, options.rows // TABLE_ROWS)
            found[name] = {"KB": len(query) / 1e3} | {
                f"seconds{setting}": min(seconds(run, query) for _ in range(5))
                for setting, run in runners.items()
            }
    print_table(pd.DataFrame(found).T, digits=4)


if __name__ == "__main__":
    main()
