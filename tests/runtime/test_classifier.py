import io
import itertools
import multiprocessing
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import encoded, noise, python, with_metadata

from onnxferry import Classifier, Failure, OnnxFerryError
from onnxferry.model.metadata import ModelInfo
from onnxferry.system.cpus import cgroup_quota
from onnxferry.system.ort import installed_builds

BATCH = noise(100, 28, 28, 1)


def test_every_kind_of_input_gives_one_answer(classifier, tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(encoded(Image.fromarray(noise(12, 16, 3)).resize((641, 479)), "JPEG"))
    with Image.open(path) as image:
        forms = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), image, np.asarray(image)]
        first, *rest = map(classifier.predict, forms)
    assert all(other.top(10) == first.top(10) for other in rest)


def test_a_prediction_is_consistent(classifier, picture):
    prediction = classifier.predict(picture)
    assert prediction.label in ("Ankle boot", "Sneaker")
    assert prediction.top(1) == [(prediction.label, prediction.confidence)]
    assert sum(probability for _, probability in prediction.top(99)) == pytest.approx(1)
    assert isinstance(prediction.unfamiliar, bool)


@pytest.mark.parametrize("bad", [np.zeros((28, 28)), noise(3, 28, 28), noise(1, 28, 28, 1), noise(28), 7, None])
def test_a_wrong_array_is_told_what_is_wanted(classifier, bad):
    with pytest.raises(OnnxFerryError, match=r"wanted .*uint8"):
        classifier.predict(bad)


@pytest.mark.parametrize("bad", [BATCH.astype(np.float32), BATCH[0], BATCH[:, :20], [1]])
def test_a_wrong_batch_is_told_what_is_wanted(classifier, bad):
    with pytest.raises(OnnxFerryError, match=r"\[N, 28, 28, 1\]"):
        classifier.logits(bad)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("threads", [1, 3])
def test_each_row_equals_its_single_run(model, precision, threads):
    classifier = Classifier(model, "cpu", precision, threads=threads)
    singles = np.concatenate([classifier.logits(image[None]) for image in BATCH])
    for size in (0, 1, 2, 7, 33, 100):
        logits = classifier.logits(BATCH[:size])
        assert (logits.shape, logits.dtype) == ((size, 10), np.float32)
        np.testing.assert_allclose(logits, singles[:size], atol=1e-4)
    np.testing.assert_allclose(classifier.logits(BATCH[::-3]), singles[::-3], atol=1e-4)


@given(st.lists(st.integers(0, 100), max_size=6))
def test_any_way_of_splitting_a_batch_gives_the_same_rows(classifier, cuts):
    parts = [classifier.logits(part) for part in np.split(BATCH, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate(parts), classifier.logits(BATCH))


def test_threads_can_share_one_classifier(classifier):
    expected = classifier.logits(BATCH)
    spans = [sorted(pair) for pair in np.random.default_rng(0).integers(0, 101, (400, 2))]
    spans += [(row, row + 1) for row in range(100)] * 10
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda span: classifier.logits(BATCH[slice(*span)]), spans))
    for span, logits in zip(spans, results, strict=True):
        np.testing.assert_array_equal(logits, expected[slice(*span)])


def test_predict_many_keeps_order_and_lets_a_bad_file_fail_alone(classifier, sample, tmp_path):
    sources = [encoded(image[..., 0]) for image in sample.test.images[:50]]
    sources[17] = tmp_path / "missing.png"
    results = list(classifier.predict_many(sources))
    failure = results.pop(17)
    assert isinstance(failure, Failure)
    assert failure.source == sources.pop(17)
    assert "missing.png" in str(failure.error)
    assert [result.top(3) for result in results] == [classifier.predict(source).top(3) for source in sources]


def test_predict_many_reads_only_a_little_ahead(model):
    taken = itertools.count()
    results = Classifier(model, threads=2).predict_many(BATCH[0] for _ in taken)
    assert next(taken) == 0
    next(results)
    assert next(taken) < 100


def test_predict_many_is_safe_with_an_iterator_that_reuses_its_buffer(classifier, sample):
    def frames():
        buffer = np.empty_like(sample.test.images[0])
        for image in sample.test.images[:40]:
            buffer[:] = image
            yield buffer
            with io.BytesIO(encoded(image[..., 0])) as file:
                yield file

    logits = np.array([result.logits for result in classifier.predict_many(frames())])
    np.testing.assert_array_equal(logits, classifier.logits(sample.test.images[:40]).repeat(2, axis=0))


def test_predict_many_prepares_each_kind_of_input_once(model, tmp_path, picture):
    crop = {"style": "plain", "resize": "crop", "crop_fraction": 0.5}
    file = with_metadata(
        model / "model.onnx", tmp_path / "m.onnx", lambda fields, _: fields["preprocessing"].update(crop)
    )
    classifier = Classifier(file)
    with Image.open(picture) as image:
        for result in classifier.predict_many([picture, image, np.asarray(image), io.BytesIO(picture.read_bytes())]):
            np.testing.assert_allclose(result.logits, classifier.predict(picture).logits, atol=1e-4)


def test_one_file_works_alone_under_any_name(model, tmp_path, picture, classifier):
    for name in ("model.onnx", "model.int8.onnx", "model.fp16.onnx"):
        alone = Classifier(shutil.copy(model / name, tmp_path / "模型 é.bin"))
        assert alone.labels == classifier.labels
        assert alone.predict(picture).label == classifier.predict(picture).label
    assert Classifier((model / "model.int8.onnx").read_bytes()).precision == "int8"


def test_a_file_from_another_export_is_never_run(model, tmp_path):
    shutil.copy(model / "model.onnx", tmp_path)
    with_metadata(
        model / "model.int8.onnx", tmp_path / "model.int8.onnx", lambda fields, _: fields.update(export_id="x")
    )
    classifier = Classifier(tmp_path)
    assert classifier.precision == "fp32"
    assert "left from another export" in classifier.explain()


def test_a_file_that_fails_its_probes_is_passed_over(model, tmp_path):
    shutil.copy(model / "model.onnx", tmp_path)
    with_metadata(
        model / "model.int8.onnx", tmp_path / "model.int8.onnx", lambda fields, _: fields["probe_logits"].reverse()
    )
    assert Classifier(tmp_path).precision == "fp32"
    with pytest.raises(OnnxFerryError, match="wrong answers"):
        Classifier(tmp_path, precision="int8")


def _external_weights(fields, model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="../secret")


def _hidden_external_weights(fields, model):
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    inner = onnx.GraphProto(node=[onnx.helper.make_node("Constant", [], ["x"], value=tensor)])
    model.graph.node.append(onnx.helper.make_node("If", [], [], then_branch=inner))


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda fields, model: setattr(model, "ir_version", 99), "too new for this ONNX Runtime.*Upgrade"),
        (lambda fields, model: setattr(model.opset_import[0], "version", 99), "too new.*Upgrade"),
        (lambda fields, model: fields.update(format_version=3), "format version 3.*upgrade"),
        (lambda fields, model: fields.pop("labels"), "damaged metadata"),
        (lambda fields, model: fields["labels"].pop(), "damaged metadata"),
        (lambda fields, model: model.graph.node.add(op_type="EPContext"), "compiled"),
        (_external_weights, "side file.*weights inside"),
        (_hidden_external_weights, "side file"),
    ],
)
def test_an_unusable_model_gets_one_line_of_advice(model, tmp_path, change, advice):
    with pytest.raises(OnnxFerryError, match=advice) as caught:
        Classifier(with_metadata(model / "model.onnx", tmp_path / "m.onnx", change))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("length", "cause"), [(0, "empty"), (1000, "cut short")])
def test_a_cut_file_is_named(model, tmp_path, length, cause):
    (tmp_path / "m.onnx").write_bytes((model / "model.onnx").read_bytes()[:length])
    with pytest.raises(OnnxFerryError, match=rf"m\.onnx .*{cause}"):
        Classifier(tmp_path / "m.onnx")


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


@pytest.mark.parametrize(
    "setting",
    [{"provider": "gpu"}, {"provider": []}, {"precision": "int4"}, {"goal": 1}, {"threads": 0}, {"probe_timeout": -1}],
)
def test_a_bad_setting_is_named(model, setting):
    with pytest.raises(OnnxFerryError, match=next(iter(setting))):
        Classifier(model, **setting)


def test_it_closes_and_pickles(model, picture):
    with Classifier(model, precision="int8") as original:
        copy = pickle.loads(pickle.dumps(original))
        assert pickle.loads(pickle.dumps(original.predict(picture))).top() == copy.predict(picture).top()
    with pytest.raises(OnnxFerryError, match="closed"):
        original.predict(picture)


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_it_survives_a_new_process(model, tmp_path, method):
    (tmp_path / "app.py").write_text(f"""
import multiprocessing, numpy, onnxferry

def check(classifier, batch, expected):
    assert (classifier.logits(batch) == expected).all()
    classifier.close()

if __name__ == "__main__":
    classifier = onnxferry.Classifier({str(model)!r}, precision="int8", threads=2)
    batch = numpy.random.default_rng(0).integers(0, 256, (99, 28, 28, 1), numpy.uint8)
    child = multiprocessing.get_context({method!r}).Process(
        target=check, args=(classifier, batch, classifier.logits(batch)), daemon=True
    )
    child.start()
    child.join(60)
    print(child.exitcode)
""")
    assert python(tmp_path / "app.py").stdout == "0\n"


def test_the_runtime_is_light_and_silent(model, picture):
    heavy = {"torch", "onnx", "click", "rich", "scipy", "onnxferry_train", "urllib.request"}
    code = "import sys, onnxferry; onnxferry.Classifier(sys.argv[1]).predict(sys.argv[2])"
    code += f"; assert not {heavy} & set(sys.modules)"
    result = python("-c", code, model, picture)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_no_runtime_gets_the_command_that_installs_one(model):
    code = "import sys; sys.modules['onnxruntime'] = None; from onnxferry_cli.main import main; main()"
    result = python("-c", code, "predict", model, "x.png")
    assert result.returncode == 1
    assert 'ONNX Runtime is not installed: run `pip install ".[cpu]"`' in result.stderr


def test_two_runtimes_are_noticed(tmp_path):
    for name in ("onnxruntime-1.32.0", "onnxruntime_directml-1.24.4", "onnxruntime_ep_webgpu-0.5.0"):
        (tmp_path / f"{name}.dist-info").mkdir()
    assert installed_builds(tmp_path) == ["onnxruntime", "onnxruntime-directml"]
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").touch()
    result = python("-m", "onnxferry_cli", "providers", cwd=tmp_path)
    assert "pip uninstall -y onnxruntime onnxruntime-directml" in result.stderr


@pytest.mark.parametrize(
    ("group", "files", "quota"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/id", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_container_quotas_are_read(tmp_path, group, files, quota):
    for name, text in {"proc/self/cgroup": group, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path) == quota


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
def test_a_quota_of_two_on_a_large_host_gives_two_threads(model, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr("onnxferry.system.cpus.cgroup_quota", lambda root: 2.0)
    explanation = Classifier(model).explain()
    assert "(2 threads)" in explanation
    assert "(4 threads)" not in explanation
