"""S3, on a server that the tests start on loopback. The client has its endpoint, a region and dummy keys."""

import io
import os
import pickle
import traceback
import zipfile
from urllib.parse import urlencode

import boto3
import numpy as np
import pandas as pd
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

import ssppy
from ssppy import DataError
from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from ssppy.data.stores import split_url, without_credentials
from tests.data.reading import values

KEY, SECRET, REGION = "DUMMYKEY", "dummysecret", "us-east-1"
FRAME = pd.DataFrame({"x": np.arange(900.0), "y": np.sin(np.arange(900.0))})


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        for name, value in {
            "ENDPOINT_URL": url,
            "REGION": REGION,
            "DEFAULT_REGION": REGION,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        boto3.Session().client("s3", endpoint_url=url).create_bucket(Bucket="bucket")
        yield url
    server.stop()


@pytest.fixture
def backend(endpoint):
    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


@pytest.fixture
def with_keys(endpoint):
    options = urlencode({"endpoint_override": endpoint.removeprefix("http://"), "scheme": "http", "region": REGION})
    return lambda path: f"s3://{KEY}:{SECRET}@bucket/{path}?{options}"


def test_files_folders_and_globs(backend, with_keys):
    for j in range(3):
        part = FRAME[300 * j : 300 * (j + 1)]
        backend.put_object("bucket", f"a b/k={j}/d.parquet", part.to_parquet())
        backend.put_object("bucket", f"text/{j + 9}.csv", part.to_csv().encode())
    expected = values(FRAME.assign(k=np.arange(900) // 300))
    assert values(with_keys("a b/")) == values(with_keys("a b/k=?/*.parquet")) == expected
    assert values("s3://bucket/text/*.csv") == values(FRAME)
    assert values([with_keys("text/9.csv")]) == values(FRAME[:300])


def test_a_listing_of_several_pages(backend):
    for j in range(1100):  # a page has 1,000 keys
        backend.put_object("bucket", f"pages/m{j}.crc", b".")
    for name, x in [("a", 1), ("z", 2)]:
        backend.put_object("bucket", f"pages/{name}.csv", f"x\n{x}\n".encode())
    assert values("s3://bucket/pages") == {"x": [1, 2]}


def test_a_failure_in_mid_read_gives_no_fit(backend, with_keys):
    for j in range(3):
        backend.put_object("bucket", f"lost/{j}.parquet", FRAME.to_parquet())

    def work(chunk):
        backend.delete_object("bucket", "lost/2.parquet")
        return len(chunk)

    with ssppy.settings(threads=1, chunk_rows=500), pytest.raises(DataError, match="s3://bucket/lost/2.parquet"):
        as_source(with_keys("lost")).fold(["x"], work, add)


def test_a_lake_table_in_a_bucket_is_refused(backend):
    backend.put_object("bucket", "lake/_delta_log/0.json", b"{}")
    backend.put_object("bucket", "lake/k=1/d.parquet", FRAME.to_parquet())
    with pytest.raises(DataError, match="s3://bucket/lake is a Delta table"):
        values("s3://bucket/lake/k=1/*.parquet")


def test_no_credential_is_shown_or_stored(backend, with_keys, tmp_path):
    backend.put_object("bucket", "fit/d.parquet", FRAME.to_parquet())
    backend.put_object("bucket", "bad/d.parquet", b"PAR1")
    fit = ssppy.ssp_glm("y ~ x", with_keys("fit"), 100, 300, "gaussian", rng=1)
    fit.save(tmp_path / "fit", rows=True)
    shown = [str(fit.summary()), repr(fit), repr(ssppy.scan(with_keys("fit")))]
    shown.append(zipfile.ZipFile(io.BytesIO((tmp_path / "fit").read_bytes())).read("result.json").decode())
    for url in [
        with_keys("none"),
        with_keys("bad"),
        with_keys("fit") + "&unknown=1",
        with_keys("x").replace("@b", "@["),
    ]:
        with pytest.raises(DataError) as error:
            values(url)
        shown += traceback.format_exception(error.value)
    assert not [text for text in shown if KEY in text or SECRET in text]
    loaded = pickle.loads(pickle.dumps(fit))  # it takes its keys from the environment
    pd.testing.assert_series_equal(loaded.refine().coef, ssppy.mr_regression("y ~ x", FRAME).coef)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://key:se/cr+et@bucket/a?.csv?region=x", "s3://bucket/a?.csv"),
        ("abfs://container@account/a?sig=secret", "abfs://container@account/a"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
    ],
)
def test_a_url_is_split_from_its_credentials(url, public):
    """No connection is made."""
    store, path = split_url(url)
    assert path == public
    assert "sec" not in f"{store!r} {without_credentials(url)}"
    assert "cr+et" not in f"{store!r} {without_credentials(url)}"
