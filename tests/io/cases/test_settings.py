"""Settings of a boundary's kind or value, whatever the case said of that side."""

import pytest

import fpsolve as fp
from fpsolve.io.cases.reading import stated_case
from fpsolve.sweeps.values import varied_keys

ROBIN, INFLOW = {"kind": "robin", "reactivity": 2}, {"kind": "inflow", "flux": 1}


@pytest.mark.parametrize(
    "stated", [{}, {"x_low": "absorbing"}, {"x_low": INFLOW}, {"x_low": ROBIN | {"reactivity": 9}}]
)
@pytest.mark.parametrize(
    ("settings", "condition"),
    [
        ([".reactivity=2"], ROBIN),
        (["=robin", ".reactivity=2"], ROBIN),
        ([".reactivity=2", ".kind=robin"], ROBIN),
        ([".kind=absorbing"], {"kind": "absorbing"}),
    ],
)
def test_a_value_names_its_kind_and_a_kind_drops_the_values_of_others(stated, settings, condition):
    table, _ = stated_case({"boundary": stated | {"x_high": INFLOW}}, [f"boundary.x_low{each}" for each in settings])
    assert table["boundary"] == {"x_low": condition, "x_high": INFLOW}


def test_a_kind_cannot_vary_beside_a_value_of_the_same_side():
    with pytest.raises(fp.InputError, match="take the other's place"):
        varied_keys(["boundary.x_low.kind=robin,absorbing", "boundary.x_low.reactivity=1,2"])
    assert len(varied_keys(["boundary.x_high.kind=absorbing,reflecting", "boundary.x_low.reactivity=1,2"])) == 2
    assert len(varied_keys(["boundary.x_low.at=0,0.1", "boundary.x_low.reactivity=1,2"])) == 2


def test_an_entry_of_any_list_is_set_by_its_place():
    case = {"equation": {"drift": ["x", "y"]}, "boundary": {"x_low": [INFLOW, INFLOW]}, "densities": [{"point": [0]}]}
    settings = ["equation.drift[1]=-y", "boundary.x_low[1].reactivity=2", "densities[0].density=x"]
    assert stated_case(case, settings)[0] == {
        "equation": {"drift": ["x", "-y"]},
        "boundary": {"x_low": [INFLOW, ROBIN]},
        "densities": [{"density": "x"}],
    }
    for setting in ("equation.drift[2]=1", "boundary.x_low[2].flux=1", f"densities[{'9' * 5000}].weight=1"):
        with pytest.raises(fp.InputError, match=rf"^{setting.partition('[')[0]}: has no"):
            stated_case(case, [setting])
