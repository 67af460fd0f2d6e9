"""URLs, against an S3 server that the tests start on loopback."""

import logging
import threading
import uuid
from urllib.parse import parse_qs

import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import sourceward as sw
from tests.feeds import CLEAN, SOURCE, risk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

TARGET = CLEAN.assign(savings=CLEAN.savings * 100)
PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    settings = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield address
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self.name, self.endpoint = uuid.uuid4().hex, endpoint
        self.store = pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint,
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
        )
        self.store.create_dir(self.name)

    def url(self, key):
        """It names the server, so that no version of Arrow looks for another."""
        options = f"scheme=http&region=us-east-1&endpoint_override={self.endpoint}"
        return f"s3://tester:{PASSWORD}@{self.name}/{key}?{options}"

    def put(self, key, content):
        with self.store.open_output_stream(f"{self.name}/{key}", compression=None) as file:
            file.write(content)
        return self.url(key)

    def put_rows(self, key, rows):
        pq.write_table(pa.table(rows), f"{self.name}/{key}", filesystem=self.store)
        return self.url(key)

    def get(self, key):
        with self.store.open_input_file(f"{self.name}/{key}") as file:
            return file.read()

    def rows(self, key):
        return pd.read_parquet(pa.BufferReader(self.get(key)))

    def files(self):
        found = self.store.get_file_info(pyarrow.fs.FileSelector(self.name, recursive=True))
        return sorted(info.path.partition("/")[2] for info in found if info.is_file)


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


@pytest.fixture(scope="module")
def adapted():
    return sw.adapt(risk, SOURCE, TARGET)


def test_a_whole_job_runs_from_the_shell_without_a_local_file(bucket, adapted, cli, tmp_path):
    source, target = bucket.put_rows("old.parquet", SOURCE), bucket.put_rows("new.parquet", TARGET)
    saved, model = bucket.url("out/adapter.json"), "tests.feeds:risk"
    said = cli(
        *("fit", "--model", model, "--source", source, "--target", target, "-o", saved),
        *("--report", bucket.url("out/report.html"), "--suggest", bucket.url("out/repairs.toml")),
    )
    said += cli("apply", saved, target, "-o", bucket.url("out/rows.parquet"))
    said += cli("export", saved, "--to", "sql", "-o", bucket.url("out/query.sql"))
    said += cli("check", saved, target)
    assert_frame_equal(bucket.rows("out/rows.parquet"), adapted.transform(TARGET))
    assert b"savings" in bucket.get("out/query.sql")
    assert len(bucket.files()) == 7
    assert PASSWORD not in said
    assert list(tmp_path.iterdir()) == []
    again = sw.adapt(None, source, target, repairs=bucket.url("out/repairs.toml"))
    assert_frame_equal(again.transform(TARGET), adapted.transform(TARGET))


@pytest.mark.parametrize(
    "name", ["a b[1]#.csv", "é.csv.gz", "rows.jsonl", "rows.xlsx", "rows.parquet"]
)
def test_every_format_is_written_and_read_as_on_disk(name, bucket, adapted, tmp_path):
    rows = bucket.put_rows("new.parquet", TARGET)
    for place in (bucket.url(name), tmp_path / name):
        adapted.transform_file(rows, place)
    adapted.transform_file(bucket.url(name), tmp_path / "far.parquet", force=True)
    adapted.transform_file(tmp_path / name, tmp_path / "near.parquet", force=True)
    assert name in bucket.files()
    assert_frame_equal(*(pd.read_parquet(tmp_path / f"{n}.parquet") for n in ("far", "near")))


def test_a_partitioned_folder_is_read_without_its_hidden_files(bucket, adapted):
    for job, rows in TARGET.groupby("job"):
        bucket.put_rows(f"t/job={job}/0.parquet", rows.drop(columns="job").reset_index(drop=True))
    bucket.put("t/_SUCCESS", b"")
    bucket.put_rows("t/_temporary/0.parquet", TARGET)
    bucket.put_rows("t2/0.parquet", TARGET)
    adapted.transform_file(bucket.url("t/"), bucket.url("out.parquet"))
    expected = adapted.transform(TARGET.sort_values("job", kind="stable", ignore_index=True))
    assert_frame_equal(bucket.rows("out.parquet"), expected)


def test_a_delta_table_is_read_through_its_log(bucket):
    import deltalake

    table = f"s3://{bucket.name}/t"
    deltalake.write_deltalake(table, SOURCE)
    deltalake.write_deltalake(table, TARGET, mode="overwrite")
    assert sw.profile(table).n_rows == len(TARGET)
    with pytest.raises(sw.SourcewardError, match="from the environment"):
        sw.profile(bucket.url("t"))
    with pytest.raises(sw.SourcewardError, match="files of the Delta table"):
        sw.profile(bucket.url(""))


def test_a_model_file_is_read_from_a_url(bucket, cli):
    import lightgbm

    source, target = (rows.drop(columns="job") for rows in (SOURCE, TARGET))
    booster = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(source, risk(source)).booster_
    files = ["--source", bucket.put_rows("old.parquet", source), "-o", "adapter.json"]
    files += ["--target", bucket.put_rows("new.parquet", target)]
    cli("fit", "--model", bucket.put("model.txt", booster.model_to_string().encode()), *files)
    assert sw.load("adapter.json").adapted_columns == ["savings"]
    said = cli("fit", "--model", bucket.put("model.pkl", b"\x80"), *files, expect=2)
    assert f"s3://{bucket.name}/model.pkl is a pickle" in said


@pytest.mark.parametrize("whole_uploads", [("s3",), ()], ids=["uploaded whole", "renamed"])
def test_an_output_appears_whole_or_not_at_all(whole_uploads, bucket, adapted, monkeypatch):
    monkeypatch.setattr("sourceward._locations.WHOLE_UPLOADS", whole_uploads)
    monkeypatch.setattr("sourceward._io.raw.BATCH_CELLS", 1)
    bucket.put_rows("t/0.parquet", TARGET.astype({"score": str}))
    adapted.transform_file(bucket.url("t"), bucket.url("out.csv"))
    before = bucket.get("out.csv")
    bucket.put_rows("t/1.parquet", TARGET.assign(score="high"))
    with pytest.raises(sw.SourcewardError, match="score"):
        adapted.transform_file(bucket.url("t"), bucket.url("out.csv"))
    assert bucket.get("out.csv") == before
    assert bucket.files() == ["out.csv", "t/0.parquet", "t/1.parquet"]


def test_mistakes_are_named_and_passwords_are_not(bucket, adapted):
    rows = bucket.put_rows("t/0.parquet", TARGET)
    mistakes = {
        "would change": lambda: adapted.transform_file(bucket.url("t"), bucket.url("t/1.parquet")),
        "no such file": lambda: sw.profile(bucket.url("absent.parquet")),
        "There is no file": lambda: sw.load(bucket.url("absent.json")),
        "bucket does not exist": lambda: adapted.save(rows.replace(bucket.name, "absent")),
        "not a regular file": lambda: adapted.save(bucket.url("t")),
        "pyarrow.fs opens": lambda: sw.profile(f"{rows}&colour=red"),
        "such as s3": lambda: sw.profile(rows.replace("s3:", "s4:")),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(sw.SourcewardError, match=message) as raised:
            mistake()
        assert PASSWORD not in str(raised.value)
    assert PASSWORD not in repr(sw.TableFile(rows))


@pytest.fixture
def team(bucket):
    """URLs through a second server, which grants only the objects and listings under team/."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    store = DomainDispatcherApplication(create_backend_app)

    def limited(request, respond):
        key = request["PATH_INFO"].removeprefix(f"/{bucket.name}").removeprefix("/")
        listed = parse_qs(request["QUERY_STRING"]).get("prefix", [""])[0]
        if (key or listed).startswith("team/"):
            return store(request, respond)
        respond("403 Forbidden", [("Content-Length", "0")])
        return [b""]

    server = make_server("127.0.0.1", 0, limited, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield lambda key: bucket.url(key).replace(bucket.endpoint, f"127.0.0.1:{server.port}")
    server.shutdown()
    server.server_close()


def test_a_role_that_is_granted_one_prefix_can_work_there(bucket, team, adapted, cli):
    bucket.put_rows("team/rows/0.parquet", TARGET)
    assert sw.profile(team("team/")).n_rows == len(TARGET)
    adapted.save(team("team/adapter.json"))
    adapted.report(team("team/report.html"))
    cli("apply", team("team/adapter.json"), team("team/rows"), "-o", team("team/out.parquet"))
    assert_frame_equal(bucket.rows("team/out.parquet"), adapted.transform(TARGET))
    with pytest.raises(sw.SourcewardError, match=r"other/a\.json.*ACCESS_DENIED"):
        adapted.save(team("other/a.json"))
    with pytest.raises(sw.SourcewardError, match="Check the address and your credentials"):
        sw.profile(team("other/rows.csv"))
    assert len(bucket.files()) == 4


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("abfs://:key@account/a.csv", "abfs://account/a.csv"),
        ("s3://b/a.csv?X-Amz-Signature=key&region=r", "s3://b/a.csv?X-Amz-Signature=...&region=r"),
        ("hdfs://node:8020/user/a@b/a.csv", "hdfs://node:8020/user/a@b/a.csv"),
    ],
)
def test_messages_hide_secrets_and_nothing_else(url, shown):
    assert str(sw.SourcewardError(f"Cannot read {url} today")) == f"Cannot read {shown} today"


def test_a_file_url_is_a_local_path(adapted, tmp_path):
    adapted.save((tmp_path / "an adapter.json").as_uri())
    assert sw.load(tmp_path / "an adapter.json").adapted_columns == ["savings"]
