import numpy as np
import pandas as pd
import polars as pl
import pytest

from nonnest.data.formula_rows import read
from nonnest.errors import InputError
from nonnest.families.outcomes import Move, Outcomes

BINARY = Outcomes(("0", "1"), (Move("1", 0b01, 0b10),))
CRISIS_MOVES = (Move("attack", 0b001, 0b110), Move("resist", 0b010, 0b100))
CRISIS = Outcomes(("peace", "capitulation", "war"), CRISIS_MOVES)
FORK = Outcomes(("LL", "LR", "RL", "RR"), (Move("R", 3, 12), Move("LR", 1, 2), Move("RR", 4, 8)))
LABELS = ["quiet", "give in", "fight"]
_ = np.nan


def codes(outcomes, order=None, **columns):
    return read(" + ".join(columns), columns, outcomes, order=order).y.tolist()


@pytest.mark.parametrize(
    ("y", "order"),
    [
        ([2, 0, 1], None),
        ([3, 1, 2], None),
        ([2.0, _, 0.0, 1.0], None),
        (pd.array([2, 0, None, 1], dtype="Int8"), None),
        (["war", "peace", "capitulation"], None),
        (["fight", "quiet", "give in"], LABELS),
        ([4, 1, 3], [1, 3, 4]),
        (pd.Categorical(["fight", "quiet", "give in"], LABELS, ordered=True), None),
        (pd.Categorical(["fight", "quiet", "give in"], [*LABELS, "?"], ordered=True), None),
        (pd.Categorical([2, 0, 1], [2, 1, 0]), None),
    ],
)
def test_one_column(y, order):
    assert codes(CRISIS, order, y=y) == [2, 0, 1]


def test_a_polars_enum_carries_its_order():
    data = pl.DataFrame({"y": pl.Series(["fight", None, "quiet"], dtype=pl.Enum(LABELS))})
    assert read("y", data, CRISIS).y.tolist() == [2, 0]


def test_binary_outcomes():
    assert codes(BINARY, y=[True, False]) == codes(BINARY, y=[2, 1]) == [1, 0]
    assert codes(BINARY, y=pd.array([True, None, False])) == [1, 0]
    assert codes(BINARY, y=[1, 1]) == [1, 1]


def test_a_comparison_keeps_a_missing_value_missing():
    assert read("I(wage > 5)", {"wage": [9, _, 1]}, BINARY).y.tolist() == [1, 0]


def test_unreached_moves_are_empty_or_zero_and_reached_ones_are_needed():
    source = read("a + r", {"a": [0, 0, 1, 1, 1, _, _], "r": [_, 0, 0, 1, _, 1, _]}, CRISIS)
    assert source.y.tolist() == [0, 0, 1, 2]
    assert source.n_dropped == 3


def test_moves_by_depth_or_by_node():
    assert codes(FORK, a=[0, 0, 1, 1], b=[0, 1, 0, 1]) == [0, 1, 2, 3]
    assert codes(FORK, a=[0, 0, 1, 1], b=[0, 1, _, 0], c=[_, 0, 0, 1]) == [0, 1, 2, 3]


def test_moves_map_to_the_observed_sets():
    war_or_not = Outcomes(CRISIS.leaf_names, CRISIS_MOVES, (0b011, 0b100), ("other", "war"))
    assert codes(war_or_not, a=[0, 1, 1, 1], r=[_, 0, 1, _]) == [0, 0, 1]
    partly_seen = Outcomes(CRISIS.leaf_names, CRISIS_MOVES, (1, 2, 4, 6), ("p", "c", "w", "?"))
    assert codes(partly_seen, a=[0, 1, 1, 1], r=[_, 0, 1, _]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("columns", "order", "message"),
    [
        ({"y": [1, 2, 2]}, None, "from 0 or from 1"),
        ({"y": [0, 1, 2, 3]}, None, "too many"),
        ({"y": [0, 0.5, 1]}, None, "order="),
        ({"y": LABELS}, None, "order="),
        ({"y": pd.Categorical(LABELS)}, None, "order="),
        ({"y": ["quiet", "fihgt"]}, LABELS, "'fihgt'"),
        ({"y": LABELS}, LABELS[:2], "3 different"),
        ({"a": [1, 0], "r": [1, 1]}, None, "'r' is taken in row 1"),
        ({"a": [1, 2], "r": [1, 1]}, None, "'a' holds 2"),
        ({"a": [1], "r": [1], "s": [1]}, None, "takes 1 or 2"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(columns, order, message):
    with pytest.raises(InputError, match=message):
        codes(CRISIS, order, **columns)


def test_a_models_own_numbering_is_accepted():
    for y in ([4, 1, 3], ["4", "1", "3"]):
        assert read("y", {"y": y}, CRISIS, coding=(1, 3, 4)).y.tolist() == [2, 0, 1]
