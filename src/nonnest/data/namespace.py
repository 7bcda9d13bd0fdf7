"""What a formula's names mean when they are not columns: transforms, and the caller's own."""

import builtins
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from nonnest.data import syntax
from nonnest.data.factors import Category
from nonnest.data.frames import Frame, no_such_column
from nonnest.errors import InputError, suggestion

# Formulaic lacks the first three, and its exp10(x) is x**10.
_ADDED = {"sqrt": np.sqrt, "log1p": np.log1p, "abs": np.abs, "exp10": partial(np.power, 10.0)}
_BUILT_IN = TRANSFORMS | _ADDED | {"C": Category}
_BY_ROW = ("C", "I", "Q", "center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")


class Namespace(dict[str, object]):
    """The functions and constants that a formula uses, as they were when it was read."""

    def __init__(self, factors: Iterable[Factor], table: Frame) -> None:
        scope = _caller_scope()
        for factor in factors:
            names = syntax.names_in(factor)
            for name in names.functions:
                self[name] = _function(name, scope)
            for name in names.values:
                if name not in table.names:
                    self[name] = _constant(name, scope if syntax.is_code(factor) else None, table)

    def __reduce__(self) -> tuple[Callable[..., "Namespace"], tuple[object]]:
        from joblib import wrap_non_picklable_objects

        # Plain pickle refuses modules, lambdas and local functions.
        return _restore, (wrap_non_picklable_objects(dict(self), keep_wrapper=False),)


def works_by_row(factor: Factor, context: Mapping[str, object]) -> bool:
    """Whether a factor's text shows that, once it has learnt, a row's value needs no other row."""
    names = syntax.names_in(factor)
    functions = [(name, context[name]) for name in names.functions]
    return names.is_simple and all(
        (name in _BY_ROW and function is _BUILT_IN[name])
        or (isinstance(function, np.ufunc) and function.signature is None)
        for name, function in functions
    )


def _restore(values: dict[str, object]) -> Namespace:
    namespace = Namespace.__new__(Namespace)
    namespace.update(values)
    return namespace


def _function(name: str, scope: Mapping[str, object]) -> object:
    for home in (scope, _BUILT_IN, vars(builtins)):
        if callable(function := home.get(name)):
            return Category if function is TRANSFORMS["C"] else function
    hint = " Write C() for a category." if name == "factor" else suggestion(name, _BUILT_IN)
    raise InputError(f"The formula calls {name}(), which is not defined.{hint}")


def _constant(name: str, scope: Mapping[str, object] | None, table: Frame) -> object:
    known = {} if scope is None else ChainMap(dict(scope), _BUILT_IN, vars(builtins))
    if name not in known:
        raise no_such_column(name, table.names)
    value = known[name]
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.shape[:1] == (
        len(table),
    ):
        raise InputError(
            f"{name!r} has a value for each row, so it must be a column of the data, "
            "where it stays aligned when incomplete rows are dropped."
        )
    return value


def _caller_scope() -> Mapping[str, object]:
    """The variables of the nearest caller outside this package."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "nonnest":
        frame = frame.f_back
    return {} if frame is None else ChainMap(dict(frame.f_locals), frame.f_globals)
