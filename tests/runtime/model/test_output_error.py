import numpy as np
import pytest

from onnxferry.model.output_error import output_error

BOXES = np.random.default_rng(0).random((1, 40, 6), np.float32)


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, 3.1], [1.0, 3.0], 0.1 / 3),
        ([5.05], [5.0], 0.01),
        ([-np.inf, 1.0], [-np.inf, 1.0], 0),
        ([np.nan, 1.0], [0.0, 1.0], np.inf),
        ([-1e308, 0.0], [-1e308, 1.0], 1),
        ([1000, 2, 3, 4], [1001, 2, 3, 4], 0.25),
        ([True, False], [True, True], 0.5),
        (["a", "b"], ["a", "c"], 0.5),
        ([1.0], [1.0, 1.0], np.inf),
    ],
)
def test_each_type_is_compared_in_its_own_way(found, expected, error):
    assert output_error(np.array(found), np.array(expected)) == pytest.approx(error)


def test_a_selection_may_change_its_order_and_lose_a_marginal_row_but_not_be_wrong():
    assert output_error(BOXES[:, ::-1], BOXES, is_selection=True) == 0
    assert output_error(BOXES[:, 1:], BOXES, is_selection=True) == 0
    for wrong in (BOXES[:, :20], BOXES[:, :0], BOXES * 0, BOXES + 0.2, BOXES[:, :1].repeat(40, axis=1)):
        assert output_error(wrong, BOXES, is_selection=True) > 0.1
    assert output_error(BOXES[:, ::-1], BOXES) > 0.1
