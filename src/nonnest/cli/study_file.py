"""A study file, read into the arguments of `power`. It is data, and can run no code."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nonnest.cli.destinations import check_paths
from nonnest.data.files import cells
from nonnest.data.files.readers import read_table
from nonnest.data.formula import split
from nonnest.data.safe_formula import check_formula, factors_of
from nonnest.errors import InputError, check_choice, suggestion
from nonnest.outline import KINDS, Outline

_NUMBER = (int, float)
# Each key, and the TOML types that its value may have.
_STUDY: dict[str, tuple[type, ...]] = {
    "truth": (dict,),
    "rivals": (list,),
    "n": (*_NUMBER, list),
    "error_sd": (*_NUMBER, list),
    "correlation": (*_NUMBER, list, dict),
    "tests": (str, list, dict),
    "outcome": (int, str),
    **dict.fromkeys(("regressors", "grid"), (dict,)),
    "seed": (int,),
    **dict.fromkeys(("replications", "alpha", "target_se"), _NUMBER),
    **dict.fromkeys(("sheet", "decimal", "encoding"), (str,)),
    **dict.fromkeys(("missing", "keep"), (list,)),
    **dict.fromkeys(("data", "weights", "alternative", "correction"), (str,)),
    **dict.fromkeys(("fit_truth", "matched", "search"), (bool,)),
}
_MODEL: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("model", "formula", "link", "errors", "scale", "penalty"), (str,)),
    **dict.fromkeys(("tree", "outcome"), (int, str)),
    "fixed": (list, dict),
    "order": (list,),
}
_READING = ("sheet", "decimal", "encoding", "missing", "keep")
_TYPE_NAMES = {
    dict: "a table",
    list: "an array",
    str: "text in quotes",
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
}


def read_study(path: str, outputs: Sequence[str | None] = ()) -> dict[str, Any]:
    """The keyword arguments of `power`. `outputs` are files that must not be the study's data."""
    try:
        study = tomllib.loads(Path(path).read_text("utf-8-sig"))
        return _arguments(study, Path(path).parent, outputs)
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _arguments(study: dict[str, Any], folder: Path, outputs: Sequence[str | None]) -> Any:
    _check_keys("the study", study, _STUDY, ["truth", "rivals", "n"])
    truth, rivals = study.pop("truth"), study.pop("rivals")
    _check_keys("[truth]", truth, _MODEL | {"params": (list, dict)}, ["model", "formula"])
    for rival in rivals:
        _check_keys("[[rivals]]", rival, _MODEL | {"name": (str,)}, ["model", "formula"])
    study["params"] = truth.pop("params", None)
    names = [rival.pop("name", None) for rival in rivals]
    if isinstance(pairs := study.get("correlation"), dict):
        study["correlation"] = _by_pair(pairs)

    models, weights = [truth, *rivals], study.pop("weights", None)
    reading = {key: study.pop(key) for key in _READING if key in study}
    columns = [name for model in models for name in _columns(model, study.get("regressors"))]
    data = None
    if "data" in study:
        file = str(folder / study.pop("data"))
        check_paths(outputs, None, [file])
        data = _read_data(file, [*columns, weights] if weights else columns, **reading)
        for model in models:
            for formula in _formulas(model):
                cells.settle_labels(data, factors_of(formula, with_left="order" not in model))
    elif reading:
        raise InputError(f"{next(iter(reading))} is for a data file: name one with data.")
    truth, *rivals = (_model(model, data, weights) for model in models)
    if isinstance(truth, Outline):
        if weights or (data is not None and "regressors" in study):
            raise InputError("The truth's formula has no left side, so it is not fitted to data.")
        study.setdefault("regressors", data)
    if not any(names):
        return study | {"truth": truth, "rivals": rivals}
    if None in names or len({*names}) < len(names):
        raise InputError("Give every rival a name of its own, or none of them a name.")
    return study | {"truth": truth, "rivals": dict(zip(names, rivals, strict=True))}


def _read_data(
    file: str, columns: list[str], missing: Any = (), keep: Any = (), **options: Any
) -> Any:
    check_choice("decimal", options.get("decimal", "."), (".", ","))
    words = (cells.MISSING | set(map(str, missing))) - set(map(str, keep))
    return read_table(file, list(dict.fromkeys(columns)), missing=words, **options)


def _check_keys(
    place: str, table: Any, known: Mapping[str, tuple[type, ...]], required: Collection[str]
) -> None:
    if not isinstance(table, dict):
        raise InputError(f"Each of {place} must be a table, with a model and a formula.")
    for key, value in table.items():
        if key not in known:
            hint = suggestion(key, known) or f" The keys are {', '.join(sorted(known))}."
            if key in _STUDY:
                hint = " It belongs at the top of the file, above the first [table]."
            raise InputError(f"Unknown key {key!r} in {place}.{hint}")
        if type(value) not in known[key]:
            wanted = " or ".join(_TYPE_NAMES[kind] for kind in known[key])
            raise InputError(f"{key} in {place} must be {wanted}, not {value!r}.")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"Add {' and '.join(missing)} to {place}.")


def _by_pair(table: dict[str, Any]) -> dict[tuple[str, str], Any]:
    if not all(isinstance(others, dict) for others in table.values()):
        raise InputError("Under [correlation], write each pair as x.z = 0.5.")
    return {(a, b): value for a, others in table.items() for b, value in others.items()}


def _formulas(model: dict[str, Any]) -> list[str]:
    return [model[key].strip().removeprefix("~") for key in ("formula", "scale") if key in model]


def _columns(model: dict[str, Any], regressors: Collection[str] | None) -> list[str]:
    """Check a model's formulas, and list the columns that they use."""
    is_fitted = all(split(model["formula"]))
    known = None if is_fitted else regressors
    return [name for formula in _formulas(model) for name in check_formula(formula, known)]


def _model(table: dict[str, Any], data: Any, weights: str | None) -> Any:
    """A fit to the data if the formula has a left side, and otherwise an outline."""
    kind, formula = table.pop("model"), table.pop("formula")
    check_choice("model", kind, KINDS)
    if "tree" in table:
        table["tree"] = str(table["tree"])
    left, parts = split(formula)
    if not (left and parts):
        return Outline(kind, formula, **table)
    if data is None:
        raise InputError(
            f"Without data a formula has no left side: leave {left!r} out, or name the file "
            'to fit it to, as in data = "crisis.csv".'
        )
    fitted = {"order": table.pop("order")} if "order" in table and kind != "linear" else {}
    outline = Outline(kind, " | ".join(parts), **table)
    if outline.outcome is not None:
        raise InputError(f"The left side {left!r} already gives the outcome. Leave outcome out.")
    model = outline.kind.from_formula(formula, data, weights, **fitted, **outline.options)
    return model.fit(**({"penalty": outline.penalty} if outline.penalty else {}))
