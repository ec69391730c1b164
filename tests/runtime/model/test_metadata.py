from hypothesis import given
from hypothesis import strategies as st

from onnxferry import OnnxFerryError
from onnxferry.model.metadata import ModelInfo

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@given(st.data(), JSON)
def test_metadata_parses_or_raises_our_error(classifier, data, junk):
    import json

    def parsed(entries):
        return ModelInfo.from_entries({key.encode(): text.encode() for key, text in entries.items()}, "m.onnx")

    entries = {key: json.loads(text) for key, text in classifier.info.to_entries().items()}
    fields, extra = entries.values()
    parts = [fields, fields["preprocessing"], fields["validation"], extra, extra["origin"], extra["tradeoff"]]
    part = data.draw(st.sampled_from(parts))
    part[data.draw(st.sampled_from(sorted(part)))] = junk
    try:
        info = parsed({key: json.dumps(value) for key, value in entries.items()})
    except OnnxFerryError:
        return
    assert parsed(info.to_entries()).to_entries() == info.to_entries()
