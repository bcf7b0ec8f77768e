"""The cases of compat/: against R's recorded answers, and against R itself where it is installed."""

import subprocess
import sys

import pandas as pd
import pytest

import compat
import ssppy
from compat import r
from compat.case import verdicts
from compat.cases import TOPICS
from compat.datasets import regression
from compat.recording import recorded

EVERY_CASE = pytest.mark.parametrize(
    ("topic", "case"),
    [pytest.param(topic, case, id=case.name) for topic, cases in TOPICS.items() for case in cases],
)


def skip_without(package):
    if reason := r.why_not(package):
        pytest.skip(reason)


@EVERY_CASE
def test_matches_the_recorded_answer(topic, case):
    field, difference = case.difference_from(recorded(topic)[case.name])
    assert difference <= case.tolerance, field


@pytest.mark.live_r
@EVERY_CASE
def test_matches_live_r(topic, case):
    skip_without(case.package)
    field, difference = case.difference_from(case.answer_in_r())
    assert difference <= case.tolerance, field


def test_a_wrong_answer_is_called_different():
    case = TOPICS["subsampling"][0]
    answer = recorded("subsampling")[case.name]
    shifted = answer | {"coef": [value + 1e-4 for value in answer["coef"]]}
    other_rows = answer | {"index": recorded("subsampling")[TOPICS["subsampling"][2].name]["index"]}
    table = [verdicts([case], lambda _, given=given: given).iloc[0] for given in (answer, shifted, other_rows)]
    assert [row.verdict for row in table] == ["same", "DIFFERENT", "DIFFERENT"]
    assert [row.field for row in table[1:]] == ["coef", "index"]


@pytest.mark.live_r
def test_a_user_can_check_a_call_in_either_spelling():
    skip_without("subsampling")
    ours = compat.check(ssppy.ssp_relogit, "rare ~ a + g", regression(), seed=5, n_plt=100, n_ssp=300)
    theirs = compat.check_r_call(
        "ssp.glm(count ~ a, mine, a < 1, 100, 300, family = 'poisson', control = list(alpha = 0.1))",
        regression(),
    )
    assert [ours.verdict[0], theirs.verdict[0]] == ["same", "same"]


@pytest.mark.live_r
@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        (
            "> set.seed(3); dat <- read.csv('elsewhere.csv'); f <- binary ~ a; limit <- 1\n"
            "> fit = subsampling::ssp.glm(f, dat, dat$a < limit,\n+ 100, 300, family = binomial())\nsome output",
            "same",
        ),
        ("system.time(mrfrequentist(normal ~ a + b, dataMr = d, obsPerBlock = 1000) -> fit)", "same"),
        ("glm(count ~ a + g, poisson, d, weights = positive)", "same"),
        ("ssp.glm(binary ~ log(positive), d, n.plt = 100, n.ssp = 300)", "FAILED in R.*Known cause: .*transformed"),
        ("mrfrequentist(normal ~ g, dataMr = d, obsPerBlock = 1000)", "FAILED in R.*Known cause: R refuses factors"),
        ("mrfrequentist(normal ~ I(a - mean(a)), dataMr = d, obsPerBlock = 999)", "DIFFERENT.*anew in each block"),
    ],
)
def test_pasted_code_is_checked_and_a_known_difference_explained(code, verdict):
    skip_without("subsampling")
    skip_without("mrregression")
    assert compat.check_r_call(code, regression()).verdict.str.match(verdict).all()


@pytest.mark.live_r
def test_the_command_carries_dates_to_r(tmp_path):
    skip_without(None)
    times = pd.date_range("2024-01-01", periods=50, freq="13h", tz="Asia/Tokyo")
    regression()[:50].assign(day=times.date, time=times).to_parquet(file := tmp_path / "d.parquet")
    code = "fit <- lm(normal ~ day + a, d, subset = day > as.Date('2024-01-05') & time < '2030-01-01')"
    done = subprocess.run([sys.executable, "-m", "compat", "check", code, file], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["1 same"]), done.stdout + done.stderr
