"""Nodes with three or more moves."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cases
from nonnest import InputError, Leaf, Node, Strategic, compare

TREE = Node(
    "challenger",
    stay=Leaf("status quo", challenger=...),
    sanction=Node(
        "target", comply=Leaf("compliance"), defy=Leaf("defiance", challenger=..., target=...)
    ),
    attack=Node(
        "target",
        concede=Leaf("capitulation", challenger=...),
        resist=Leaf("war", challenger=..., target=...),
    ),
)
PARTS = "x1 | x2 | 0 + z1 | d | z1 | z2"


@pytest.fixture(scope="module")
def data():
    return cases.data("rivals.csv")


@pytest.fixture(scope="module")
def fit(data):
    return Strategic.from_formula(f"ending ~ {PARTS}", data, tree=TREE, link="logit").fit()


def one_node(n_moves):
    others = {f"take {j}": Leaf(str(j), chooser=...) for j in range(1, n_moves)}
    return Node("chooser", {"take 0": Leaf("0")}, others)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_reference_fits(link, data):
    listed = json.loads((cases.SIMULATED / "rival_cases.json").read_text())["fits"]
    [case] = [case for case in listed if case["id"] == f"three_moves_{link}"]
    fit = Strategic.from_formula(case["formula"], data, tree=TREE, link=link).fit()
    assert fit.param_names == case["param_names"]
    assert fit.llf == pytest.approx(case["llf"], abs=1e-6)
    assert_allclose((fit.params - case["params"]) / fit.bse, 0, atol=1e-3)
    assert_allclose(fit.bse, case["bse"], rtol=1e-3)


def test_one_node_is_a_multinomial_logit(data):
    formula = "level5 ~ x1 | x1 | x1 | x1"
    ours = Strategic.from_formula(formula, data, tree=one_node(5), link="logit").fit()
    theirs = smf.mnlogit("level5 ~ x1", data).fit(disp=False)
    assert_allclose(ours.params, theirs.params.to_numpy().T.ravel(), atol=1e-6)
    assert_allclose(ours.predict(), theirs.predict(), atol=1e-7)


def test_each_move_has_its_probability_at_its_node(fit):
    assert [move.name for move in fit.model.outcomes.moves] == [
        "sanction",
        "attack",
        "defy",
        "resist",
    ]
    _, comply, defy, concede, resist = np.asarray(fit.predict()).T
    expected = [
        comply + defy,
        concede + resist,
        defy / (comply + defy),
        resist / (concede + resist),
    ]
    assert_allclose(fit.predict(kind="move"), np.transpose(expected))


def test_moves_may_have_a_column_each_or_one_a_node_or_one_a_depth(data, fit):
    end = data.ending
    first, reply = (end + 1) // 2, ((end + 1) % 2).where(end > 0)
    frame = data.assign(first=first, reply=reply, sanction=first == 1, attack=first == 2)
    frame = frame.assign(defy=reply.where(first == 1), resist=reply.where(first == 2, 0))

    def read(left):
        return Strategic.from_formula(f"{left} ~ {PARTS}", frame, tree=TREE, link="logit")

    for left in ("sanction + attack + defy + resist", "first + defy + resist", "first + reply"):
        assert np.array_equal(read(left).y, fit.model.y)
    with pytest.raises(InputError, match="from 0 to 2"):
        read("ending + reply")
    frame["attack"] = first > 0
    with pytest.raises(InputError, match="'attack' is taken in"):
        read("sanction + attack + defy + resist")


def test_fewer_terms_are_nested(data, fit):
    formula = "ending ~ " + PARTS.replace("d", "1")
    smaller = Strategic.from_formula(formula, data, tree=TREE, link="logit").fit()
    assert compare({"small": smaller, "large": fit}).pairs[0]["relation"] == "a in b"


def test_the_drawing_shows_every_move(fit):
    lines = str(fit.draw_tree()).splitlines()
    assert [line.split()[:2] for line in lines if line[1] == "-"] == [
        ["|-", "stay"],
        ["|-", "sanction"],
        ["`-", "attack"],
    ]
    texts = {text.get_text() for text in fit.draw_tree().plot().texts}
    assert {"stay", "sanction", "attack"} <= texts


def test_a_regressor_in_every_move_is_refused(data):
    tree = Node("A", {name: Leaf(name, A=...) for name in "abc"})
    with pytest.raises(InputError, match="'x1' in every one"):
        Strategic.from_formula("level3 ~ 0 + x1 | x1 | x1", data, tree=tree).fit()


def test_the_limits_name_a_remedy():
    with pytest.raises(InputError, match=r'has 4\. Use link="logit"'):
        Strategic([0], [np.ones(1)] * 3, tree=one_node(4))
    with pytest.raises(InputError, match=r'has 3\. Use errors="agent"'):
        Strategic([0], [np.ones(1)] * 2, tree=one_node(3), errors="private")
