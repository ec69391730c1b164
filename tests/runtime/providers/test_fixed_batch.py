import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnxferry.providers.engines.fixed_batch import pieces


@given(st.integers(1, 10_000), st.sampled_from([(1,), (1, 16), (1, 256), (1, 4, 16, 64), (1, 64, 256, 1024, 4096)]))
def test_pieces_cover_every_row_once(count, sizes):
    plan = list(pieces(count, sizes))
    assert [start for start, _ in plan] == np.cumsum([0] + [size for _, size in plan[:-1]]).tolist()
    assert plan[-1][0] < count <= sum(plan[-1])
    assert {size for _, size in plan} <= set(sizes)
