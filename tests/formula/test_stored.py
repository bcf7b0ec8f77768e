"""A frozen formula as plain data."""

import datetime
import io
import json
import zipfile

import cloudpickle
import pandas as pd
import pytest
from formulaic.transforms import contrasts
from scipy import special, stats  # noqa: F401

import ssppy
from ssppy.formula.dataset import open_dataset, other_data
from ssppy.formula.joining import require_same_model
from ssppy.matrix.design import Design
from ssppy.results.stored import from_bytes, to_bytes, unpickle
from tests.formula.test_reference import CASES
from tests.helpers import evaluated, formula_frame

DATA = formula_frame().assign(t=pd.date_range("2024-01-01", periods=60, tz="Europe/Berlin"))
PEOPLE = pd.DataFrame({"k": [1, 2], "v": [0.5, 2.0]}, ["secret1", "secret2"])
SCORES = pd.Series({"a": 1.0, "b": 4.0, "c": 9.0})
FLAGS = pd.Series([True, False], PEOPLE.index)
START = datetime.datetime(2024, 1, 20)
MATRIX = pd.DataFrame({"up": [-1, 0, 1], "bend": [1, -2, 1]})


def centred(x):
    return x - PEOPLE.v.mean()


def shifted(x, table):
    return x - table.v.mean()


class Doubled(contrasts.SumContrasts):
    @contrasts.SumContrasts.override
    def _get_coding_matrix(self, levels, reduced_rank=True, sparse=False):
        return 2 * super()._get_coding_matrix(levels, reduced_rank, sparse)


def frozen(formula, data=DATA, **options):
    with open_dataset(formula, data, **options) as dataset:
        return Design.learn(dataset)


def matrix_of(design, data=DATA):
    return evaluated(other_data(design.variables, data))[1]


def document(content):
    return zipfile.ZipFile(io.BytesIO(content)).read("result.json").decode()


def assert_round_trip(design, data=DATA, functions=()):
    content = to_bytes(design, rows=False)
    loaded = from_bytes(content, "The file", dict(functions))
    assert "secret" not in document(content)
    assert loaded.names == design.names
    pd.testing.assert_frame_equal(matrix_of(loaded, data), matrix_of(design, data), check_exact=True)
    require_same_model(loaded.variables, design.variables)
    require_same_model(design.variables, loaded.variables)


@pytest.mark.parametrize("case", CASES, ids=[case["formula"] for case in CASES])
def test_rs_formulas_come_back_as_they_were(case):
    data = formula_frame()
    data = data[case.get("columns", data.columns)]
    assert_round_trip(frozen(case["formula"], data, contrasts=case.get("contrasts")), data)


@pytest.mark.parametrize(
    "terms",
    [
        "np.log(p) + special.expit(x) + np.where(x > 0, z, p) + np.clip(z, -1, 1) + np.abs(x)",
        "x.clip(0, 1) + m.str.upper() + l.astype(float) + z.map(np.exp) + g.map(SCORES).astype(float)",
        "I(k %in% PEOPLE.k) + k.isin(PEOPLE.k) + np.interp(x, PEOPLE.k, PEOPLE.v) + C(k > 2, levels=FLAGS)",
        "cr(x, df=4) + cc(z, df=4) + cr(p, df=3, constraints='center')",
        "C(g, Treatment('b')) + C(k, Poly([1, 2, 4, 8])) + C(h, Helmert(scale=True))",
        "C(g, MATRIX) + C(k, Doubled)",
        "I(t > START) + I(t - START)",
    ],
)
def test_pythons_spellings_need_no_functions(terms):
    assert_round_trip(frozen(f"y ~ {terms}"))


@pytest.mark.parametrize("contrast", [MATRIX, MATRIX.to_numpy(), contrasts.DiffContrasts(False), Doubled()])
def test_the_contrasts_argument_is_stored(contrast):
    assert_round_trip(frozen("y ~ g", contrasts={"g": contrast}))


def test_a_users_function_and_table_are_stored_by_name():
    design = frozen("y ~ centred(x) + shifted(z, PEOPLE) + stats.norm.cdf(p)")
    given = {"centred": centred, "shifted": shifted, "PEOPLE": PEOPLE, "stats.norm.cdf": stats.norm.cdf}
    assert_round_trip(design, functions=given)
    loaded = from_bytes(to_bytes(design, rows=False), "The file", {})
    require_same_model(loaded.variables, design.variables)
    with pytest.raises(ssppy.FormulaError, match=r"functions=\{'centred'"):
        matrix_of(loaded)


def test_a_pickle_imports_a_function_or_finds_it_in_the_callers_scope():
    def fitted():
        alias, cube = centred, lambda x: x**3  # noqa: F841
        with open_dataset("y ~ alias(x) + cube(z) + p.apply(np.sqrt)", DATA) as dataset:
            return Design.learn(dataset)

    design = fitted()
    with pytest.raises(ssppy.FormulaError, match="uses cube"):
        matrix_of(unpickle(to_bytes(design, rows=True)))

    def cube(x):
        return x**3

    pd.testing.assert_frame_equal(matrix_of(unpickle(to_bytes(design, rows=True))), matrix_of(design))
    pd.testing.assert_frame_equal(matrix_of(cloudpickle.loads(cloudpickle.dumps(design))), matrix_of(design))


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "Series.to_csv"},
        {"name": "numpy.savetxt"},
        {"name": "Series.to_csv", "in_library": False, "import_path": "pandas:Series.to_csv"},
        {"name": "centred.__globals__.get", "in_library": False},
    ],
)
def test_an_edited_file_cannot_name_other_code(fields, tmp_path):
    edited = json.loads(
        document(to_bytes(frozen("y ~ x.clip(0.25)"), rows=False)).replace(
            " 0.25]", json.dumps(str(tmp_path / "out")) + "]"
        )
    )
    next(each for each in edited["records"] if each["type"] == "python object")["fields"] |= fields
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("result.json", json.dumps(edited))
    with pytest.raises(ssppy.FormulaError, match="holds only the name"):
        matrix_of(from_bytes(buffer.getvalue(), "The file", {"centred": centred}))
    assert not list(tmp_path.iterdir())
