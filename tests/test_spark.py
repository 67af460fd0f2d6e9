"""Real Spark, with executors in processes of their own."""

import os
import shutil
import sys
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession

import sourceward as sw
from tests import engine_cases, score_cases, service, site_cases, step_cases
from tests.export_cases import (
    OTHER_TYPES,
    SETTINGS,
    adapter,
    assert_equals_transform,
    assert_same_levels,
    edge_rows,
    in_other_types,
)
from tests.feeds import SOURCE
from tests.support import content, need
from tests.test_export_weights import saved_with_a_side_file

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    need(shutil.which("java") or os.environ.get("JAVA_HOME"), "Java 17 or later")
    import pyspark
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_HOME", pyspark.__path__[0])
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.adaptive.enabled": "false",
            # Short runs are over before the JVM's second compiler pays for itself.
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "spark.driver.host": "127.0.0.1",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        session = (
            SparkSession.builder.master(os.environ.get("SPARK_MASTER", "local-cluster[2,1,1024]"))
            .config(map=settings)
            .getOrCreate()
        )
        yield session
        session.stop()


def distributed(spark, rows, partitions):
    """Through Parquet, which every version of Spark reads with the same types."""
    path = Path(spark.conf.get("spark.sql.warehouse.dir").removeprefix("file:")) / f"{uuid4()}.pq"
    rows.to_parquet(path, index=False, coerce_timestamps="us")
    frame = spark.read.parquet(str(path))
    return frame.repartition(partitions) if partitions else frame


def local_rows(frame):
    return pd.DataFrame(frame.collect(), columns=frame.columns).sort_values("id", ignore_index=True)


@pytest.mark.parametrize("partitions", [1, 7])
def test_profiles_adapters_and_predictions_equal_local_ones(spark, domains, partitions):
    target = domains.target.assign(
        id=range(1500), load=domains.target.load.mask(domains.target.age == 30, 1.0)
    )
    old, new = distributed(spark, domains.source, 3), distributed(spark, target, partitions)
    local, remote = (
        sw.adapt(domains.model, *pair, strategy="all")
        for pair in ((domains.source, target), (old, new))
    )
    assert_array_equal(remote.predict_proba(target), local.predict_proba(target))
    mapped = local_rows(remote.transform(new))
    pd.testing.assert_frame_equal(mapped, local.transform(target), check_dtype=False)
    scored = local_rows(remote.predict(new))
    assert_allclose(scored.probability, local.predict_proba(target)[:, 1], rtol=1e-12)
    assert_array_equal(scored.prediction, local.predict(target))


def test_auto_takes_spark_rows_and_labels(spark, domains):
    labelled = distributed(spark, domains.target[:200].assign(y=domains.y_target[:200]), 2)
    adapted = sw.adapt(
        domains.model,
        *(distributed(spark, r, 2) for r in (domains.source, domains.target)),
        labeled=(labelled, "y"),
    )
    assert adapted.adapted_columns == ["temp"]
    assert adapted.evidence.n_labels == 200


def test_a_compressed_profile_stays_within_the_rank_bound(spark):
    values = np.sort(np.random.default_rng(0).lognormal(0, 2, 200_000))
    rows = distributed(spark, pd.DataFrame({"a.b": values, "w": 2.0}), 1).repartitionByRange(
        10, "`a.b`"
    )
    profile = content(sw.profile(rows, sample_weight="w"))
    assert (profile.schema.names, profile.weight) == (["a.b"], 400_000)
    assert np.abs(profile["a.b"].ranks(values) - np.linspace(0, 1, len(values))).max() < 0.001


@pytest.mark.parametrize("settings", SETTINGS[:2])
def test_exported_sql_equals_transform(spark, settings):
    adapted = adapter(settings)
    distributed(spark, edge_rows(), 2).createOrReplaceTempView("t")
    found = spark.sql(adapted.to_sql("t", dialect="spark", keep=["id"]))
    assert_equals_transform(local_rows(found), adapted)


def test_sql_on_columns_of_other_types(spark):
    for case in OTHER_TYPES:
        adapted, rows, declared = in_other_types(case)
        text = "string collate UTF8_LCASE" if spark.version >= "4" else "string"
        names = {"text ignoring case": text, "text": "string", "char(5)": "string"}
        for name, own in (names | {"float8": "double", "float4": "float"}).items():
            declared = declared.replace(name, own)
        k, x = declared.removeprefix("k ").split(", x ")
        typed = distributed(spark, rows, 1).selectExpr(
            "id", f"cast(k as {k}) k", f"cast(x as {x}) x"
        )
        typed.createOrReplaceTempView("target")
        assert_same_levels(
            spark.sql(adapted.to_sql(dialect="spark", keep=["id"])).collect(), adapted, rows
        )


@pytest.mark.parametrize("check", engine_cases.CHECKS)
def test_sql_where_engines_part_from_python(spark, check):
    check("spark", lambda query: spark.sql(query).collect())


def test_executors_get_the_weights_beside_an_onnx_model(spark, tmp_path):
    path, rows, weights = saved_with_a_side_file(tmp_path)
    adapted = sw.adapt(InferenceSession(path), rows, rows)
    scored = adapted.predict(distributed(spark, rows.assign(id=rows.index), 0))
    assert_allclose(local_rows(scored).prediction, rows @ weights, atol=1e-5)


def test_columns_that_differ_only_in_case_are_refused(spark):
    rows = pd.DataFrame({"t": np.arange(60.0)})
    adapted = sw.adapt(lambda rows: rows.t + 0.5, rows, rows)
    for other in ("T", "Prediction"):
        with pytest.raises(sw.SourcewardError, match="Spark ignores case"):
            adapted.predict(spark.sql(f"SELECT 1e0 AS t, 2e0 AS {other}"))


def test_times_are_on_the_sessions_clock_as_in_to_pandas(spark):
    instants = pd.date_range("2024-11-02", periods=72, freq="h", tz="UTC")
    clock = instants.tz_convert("America/New_York").tz_localize(None)
    frame = distributed(spark, pd.DataFrame({"id": range(72), "at": instants}), 1)
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        for source in (pd.DataFrame({"at": clock}), frame.select("at")):
            adapted = sw.adapt(lambda rows: rows["at"].dt.hour + 0.5, source, source)
            found = local_rows(adapted.predict(frame).selectExpr("*", "unix_seconds(at) seconds"))
            assert_array_equal(found.prediction, clock.hour + 0.5)
            assert_array_equal(found.seconds, instants.as_unit("s").asi8)
            assert list(found) == ["id", "at", "prediction", "seconds"]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")


def test_a_stream_is_scored_but_not_fitted_on(spark, domains, tmp_path):
    (folder := tmp_path / "arriving").mkdir()
    domains.target.assign(id=range(1500)).to_parquet(folder / "first.parquet")
    stream = spark.readStream.schema(spark.read.parquet(str(folder)).schema).parquet(str(folder))
    adapted = sw.adapt(domains.model, domains.source, domains.target)
    writer = adapted.predict(stream).writeStream.format("memory").queryName("scored")
    writer.trigger(availableNow=True).start().awaitTermination()
    expected = adapted.predict_proba(domains.target)[:, 1]
    assert_allclose(local_rows(spark.table("scored")).probability, expected)
    assert adapted.transform(stream).isStreaming
    with pytest.raises(sw.SourcewardError, match="foreachBatch"):
        adapted.check(stream)


def test_an_adapter_that_changes_nothing_gives_the_models_own_answers(spark, tmp_path):
    grid = pytest.importorskip("tests.model_grid", reason="needs every model library")
    for name in grid.MAKERS:
        model = grid.model_named(name)
        frame = distributed(spark, model.rows.assign(id=model.rows.index), 0)
        adapted = sw.adapt(model.live, model.rows, model.rows)
        grid.assert_own_columns(local_rows(adapted.predict(frame)), model, model.rows)


@pytest.mark.parametrize("name", step_cases.CASES)
def test_every_kind_of_step_gives_the_frames_rows(spark, name):
    adapted, target = step_cases.fitted(name)
    (frame := distributed(spark, target, 0)).createOrReplaceTempView("target")
    for found in (
        adapted.transform(frame),
        spark.sql(adapted.to_sql(dialect="spark", keep=["id"])),
    ):
        step_cases.assert_same_rows(local_rows(found), adapted.transform(target))


def test_sites_are_fitted_and_served_as_they_are_locally(spark):
    _, target = site_cases.branches(1)
    frame = spark.createDataFrame(target.assign(id=target.index)).repartition(3)
    adapted, local = (sw.adapt(None, SOURCE, rows, by="site") for rows in (frame, target))
    assert adapted.repairs == local.repairs
    served = adapted.transform(frame).toPandas().set_index("id").sort_index()
    assert_allclose(served[["used", "score"]], adapted.transform(target)[["used", "score"]])
    assert adapted.check(frame).status == "ok"


@pytest.mark.parametrize("kind", ["flags, aligned", "classes", "sites"])
def test_both_queries_equal_predict(spark, kind, tmp_path):
    def execute(query, rows):
        distributed(spark, rows, 1).createOrReplaceTempView("t")
        return spark.sql(query).toPandas()

    score_cases.assert_queries_equal_predict(kind, "spark", execute, tmp_path)


def test_a_mended_feed_fails_the_job_unless_it_is_forced(spark):
    source, target, later = (
        pd.DataFrame({"temp": cells})
        for cells in np.random.default_rng(0).normal(55, 15, (3, 600)).round()
    )
    adapted = sw.adapt(None, source, (target - 32) / 1.8)
    mended = spark.createDataFrame(later).coalesce(1)
    with pytest.raises(Exception, match="holds values in the source's form"):
        adapted.transform(mended).collect()
    assert adapted.transform(mended, force=True).count() == len(later)


def test_a_deployment_keeps_the_same_rows_of_a_spark_frame(spark, tmp_path_factory):
    rows, labels, kept = service.in_cents(service.batch(1, 3000)), service.outcomes(1, 3000), []
    for convert in (lambda frame: frame, lambda frame: spark.createDataFrame(frame).repartition(3)):
        live = service.created(tmp_path_factory.mktemp("own"), batch_rows=400)
        step = live.update(convert(rows), convert(labels))
        assert (step.n_rows, step.n_labels, live.adapter.adapted_columns) == (3000, 400, ["income"])
        assert live.update(rows).n_rows == 0
        kept.append(pd.read_parquet(live.path / "rows"))
    pd.testing.assert_frame_equal(*kept)
