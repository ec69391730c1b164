import pytest

from onnxferry.errors import SettingError
from onnxferry.model.example_inputs import generated_inputs, input_shapes
from onnxferry.model.header import TensorSpec

TEXT = [TensorSpec(name, "int64", ("batch", "length")) for name in ("input_ids", "attention_mask", "token_type_ids")]


def test_one_shape_settles_the_inputs_that_share_its_dimensions():
    assert set(input_shapes(TEXT, {"input_ids": (2, 9)}).values()) == {(2, 9)}
    assert set(input_shapes(TEXT, {"input_ids": (2, 9)}, batch=4).values()) == {(4, 9)}


def test_generated_integers_suit_their_inputs():
    ids, mask, types = generated_inputs(TEXT, input_shapes(TEXT, {"input_ids": (2, 9)}), 100).values()
    assert 0 < ids.min() < ids.max() < 100
    assert (set(mask.flat), set(types.flat)) == ({1}, {0})


@pytest.mark.parametrize("shape", [("batch", "length"), ("sequence", 1, 8), ("n",), ("", 3, "", ""), None])
def test_only_a_batch_is_ever_assumed(shape):
    with pytest.raises(SettingError, match="--shape x="):
        input_shapes([TensorSpec("x", "float32", shape)], {})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"ids": (1, 2)}, "no input 'ids'"),
        ({"input_ids": (2,)}, "cannot have"),
        ({"input_ids": (9999, 99999)}, "limit"),
    ],
)
def test_a_shape_that_cannot_work_is_refused(given, cause):
    with pytest.raises(SettingError, match=cause):
        input_shapes(TEXT, given)
