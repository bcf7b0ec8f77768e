"""Unpickling, in which each class of release 0.1.0 is replaced by a stand-in that becomes today's object.

A pickle builds an object after its parts. So a converter gets old attributes whose values are converted already, and
a result is converted wherever it lies: in a list, a dict or the user's own object.
"""

import functools
import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ssppy.errors import DataError
from ssppy.formula.library import call_method
from ssppy.formula.python_objects import PythonObject
from ssppy.formula.user_functions import pandas_method
from ssppy.loading import old_formulas, old_results
from ssppy.results.stored import Functions, from_bytes

# By old name: today's class with the same state; a converter; or nothing, for a part that its owner's converter reads.
_REPLACED = {**old_formulas.REPLACED, **old_results.REPLACED, "call_method": call_method}
_CONVERTERS: dict[str, Callable[[Any], Any] | None] = {
    **dict.fromkeys([*old_formulas.PARTS, *old_results.PARTS]),
    **old_formulas.CONVERTERS,
    **old_results.CONVERTERS,
}


class _StandIn:
    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take the old attributes, without their leading underscores, and turn into the converted object."""
        vars(self).update({name.lstrip("_"): value for name, value in sorted(state.items())})
        if (convert := _CONVERTERS[type(self).__name__]) is not None:
            converted = convert(self)
            self.__dict__ = dict(vars(converted))
            self.__class__ = type(converted)


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, origin: str, functions: Functions) -> None:
        super().__init__(io.BytesIO(content))
        self.origin, self.functions = origin, functions
        self.user_functions: list[PythonObject] = []

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("ssppy."):
            if name == "unpickle":
                return functools.partial(from_bytes, origin=self.origin, functions=self.functions, is_pickle=True)
            if name == "_unpickled":
                return self._python_function
            if name in _REPLACED:
                return _REPLACED[name]
            if name in _CONVERTERS:
                return type(name, (_StandIn,), {})
        if (module, name) == ("builtins", "getattr"):
            return old_results.method_or_mixture
        return super().find_class(module, name)

    def _python_function(self, content: bytes, columns: Any) -> PythonObject:
        """0.1.0 held a formula's function as a pickle of its own. If that fails, `functions` can still supply it."""
        function = None
        with suppress(Exception):
            function = _Unpickler(content, self.origin, {}).load()
        if isinstance(function, functools.partial) and function.func is call_method:
            return pandas_method(*function.args)
        name = getattr(function, "__name__", "function")
        self.user_functions.append(PythonObject(name) if function is None else PythonObject.of(name, function))
        return self.user_functions[-1]


def load_pickle(content: bytes, origin: str, functions: Functions) -> Any:
    unpickler = _Unpickler(content, origin, functions)
    try:
        loaded = unpickler.load()
    except DataError:
        raise
    except ImportError as error:
        raise DataError(f"{origin} is a pickle that needs a module which is not installed: {error}") from error
    except Exception as error:  # a pickle calls what it likes
        raise DataError(f"{origin} is damaged, or is not a pickle that opens here: {error!r:.200}") from error
    for each in unpickler.user_functions:
        each.value = each.value if each.in_library else functions.get(each.name, each.value)
    return loaded
