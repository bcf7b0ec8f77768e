"""The one list of cases. Each module here is a topic, and has a list called CASES."""

import importlib
import pkgutil

TOPICS = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").CASES for module in pkgutil.iter_modules(__path__)
}
