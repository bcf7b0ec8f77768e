import compat  # noqa: F401, I001  (loads R, where there is one, before NumPy)
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Not in pyproject.toml, where naming the class would import NumPy before R.
    config.addinivalue_line("filterwarnings", "error::ssppy.SsppyWarning")
