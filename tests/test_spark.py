"""Real Spark, with executors in processes of their own."""

import os
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from tests.export_cases import SETTINGS, adapter, assert_equals_transform, edge_rows
from tests.support import content, need

pytestmark = pytest.mark.filterwarnings("ignore")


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
            "spark.driver.host": "127.0.0.1",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        session = (
            SparkSession.builder.master("local-cluster[2,1,1024]")
            .config(map=settings)
            .getOrCreate()
        )
        yield session
        session.stop()


def distributed(spark, rows, partitions):
    return spark.createDataFrame(pa.Table.from_pandas(rows, preserve_index=False)).repartition(
        partitions
    )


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
    mapped = remote.transform(new).toArrow().to_pandas().sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(mapped, local.transform(target), check_dtype=False)
    scored = remote.predict(new).toArrow().to_pandas().sort_values("id")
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
    found = spark.sql(adapted.to_sql("t", dialect="spark", keep=["id"])).toArrow().to_pandas()
    assert_equals_transform(found.sort_values("id"), adapted)
