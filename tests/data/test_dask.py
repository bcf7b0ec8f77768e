import os
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import ssppy
from ssppy import DataError
from ssppy.data.dispatch import as_source
from ssppy.data.source import add
from tests.data.reading import mixed_frame, values, whole


@pytest.fixture(scope="module")
def cluster_client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            processes=True, silence_logs=100, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    with cluster_client.as_current():
        yield cluster_client


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


def numbers(n=100, partitions=10):
    return dd.from_pandas(pd.DataFrame({"x": np.arange(n)}), npartitions=partitions)


def test_a_dask_frame_gives_its_frame_in_order(anywhere):
    frame = mixed_frame().drop(columns="day").rename(columns={"k": 7})
    with ssppy.settings(chunk_rows=10):
        assert values(dd.from_pandas(frame, npartitions=19)) == values(frame)


def test_unknown_divisions_empty_partitions_and_unknown_categories(anywhere):
    frame = pd.DataFrame({"x": range(12), "g": list("aaaccbbbbddd")})
    lazy = dd.from_pandas(frame, npartitions=6).clear_divisions().astype({"g": "category"})
    source = as_source(lazy[lazy.x.isin([4, 5, 10, 11])])
    assert len(source.head(["g"])) == 2
    assert values(source) == {"x": [4, 5, 10, 11], "g": list("cbdd")}
    assert len(whole(source, [])) == 4
    assert as_source(lazy).count_rows() == 12
    assert values(lazy[lazy.x < 0]) == {"x": [], "g": []}


def test_passes_on_different_columns_of_parquet_agree_on_positions(tmp_path):
    frame = mixed_frame().drop(columns="day")
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    source = as_source(dd.read_parquet(tmp_path))
    with source.reading(["x", "g"]):
        for columns in (["x"], ["g", "x"]):
            assert values(source, columns) == values(tmp_path, columns) == values(frame, columns)


def test_work_and_merges_run_on_the_workers_with_one_blas_thread(client):
    def work(chunk):
        blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        return {os.getpid()}, blas

    def merge(left, right):
        return left[0] | right[0] | {os.getpid()}, left[1] | right[1]

    processes, blas = as_source(numbers()).fold(["x"], work, merge)
    assert processes <= set(client.run(os.getpid).values())
    assert blas == {1}


def test_an_error_on_a_worker_arrives_as_it_is(anywhere):
    def work(chunk):
        raise DataError("a bad value")

    with pytest.raises(DataError, match="a bad value"):
        as_source(numbers()).fold(["x"], work, add)


def test_a_frame_whose_order_changes_between_passes_is_refused():
    shuffled = numbers().map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(DataError, match=r"persist\(\)"):
        whole(shuffled)
    assert sorted(values(shuffled.persist(scheduler="sync"))["x"]) == list(range(100))


def test_ctrl_c_cancels_the_rest_of_the_pass(client, tmp_path, monkeypatch):
    def work(chunk):
        (tmp_path / str(chunk.rows.start)).touch()
        time.sleep(0.05)
        return 0

    def interrupt(**_):
        raise KeyboardInterrupt

    source = as_source(numbers(partitions=100))
    with source.reading(["x"]), pytest.raises(KeyboardInterrupt):
        source.count_rows()
        monkeypatch.setattr("ssppy.data.progress._open_bar", interrupt)
        source.fold(["x"], work, add, progress=True)
    while any(client.processing().values()):
        time.sleep(0.01)
    assert len(list(tmp_path.iterdir())) < 100


@pytest.mark.parametrize("victim", ["work", "merge"])
def test_a_killed_worker_changes_nothing(client, tmp_path, victim):
    marker = tmp_path / "killed"

    def die_once(step, due):
        if step == victim and due and not marker.exists():
            marker.touch()
            os._exit(1)

    def work(chunk):
        die_once("work", chunk.rows.start == 60)
        return chunk.columns["x"].tolist()

    def merge_in_place(left, right):
        die_once("merge", len(left) > 40)
        left.extend(right)
        return left

    assert as_source(numbers(partitions=20)).fold(["x"], work, merge_in_place) == list(range(100))
    assert marker.exists()


def test_a_worker_killed_in_mid_fit_leaves_the_fit_unchanged(client, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.integers(0, 2, 4000), "x": rng.normal(size=4000)})
    visits = tmp_path / "visits"

    def die_on_third_visit(part):
        if part.index[0] == 2000:
            with visits.open("a") as file:
                file.write(".")
            if visits.read_text() == "...":
                os._exit(1)
        return part

    lazy = dd.from_pandas(frame, npartitions=10).map_partitions(die_on_third_visit, meta=frame[:0])
    fit, expected = (ssppy.ssp_glm("y ~ x", data, 200, 400, rng=1) for data in (lazy, frame))
    assert len(visits.read_text()) > 3
    np.testing.assert_array_equal(fit.index, expected.index)
    pd.testing.assert_series_equal(fit.coef, expected.coef, rtol=1e-8)


def test_a_users_function_runs_on_the_workers(client):
    frame, here = pd.DataFrame({"x": np.arange(400.0), "y": np.sin(np.arange(400.0))}), 3.0

    def soften(x):
        return np.log(x + here)

    fit = ssppy.glm("y ~ soften(x)", dd.from_pandas(frame, npartitions=4))
    np.testing.assert_allclose(fit.coef, np.polyfit(soften(frame.x), frame.y, 1)[::-1])
    np.testing.assert_allclose(fit.predict(), fit.predict(frame))
