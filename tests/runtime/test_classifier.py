import io
import itertools
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import encoded, noise, python, with_metadata

from onnxferry import Classifier, Failure, OnnxFerryError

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
