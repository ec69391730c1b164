import numpy as np
import torch
from support.pictures import scene
from torch.nn import functional

from onnxferry import Preprocessing
from onnxferry.data import Samples
from onnxferry.data.store import PixelStore
from onnxferry_train.engine.batches import Batches
from onnxferry_train.transfer.views import Views


def views(side):
    samples = Samples(np.stack([np.asarray(scene(number)) for number in range(6)]), np.arange(6))
    preprocessing = Preprocessing((side, side))
    return Views(Batches(PixelStore(samples, preprocessing), preprocessing, torch.device("cpu")), 5, seed=0)


def test_a_teacher_and_a_student_of_another_size_see_the_same_view():
    rows = np.arange(30)
    small, large = views(32).images(rows), functional.avg_pool2d(views(64).images(rows), 2)
    assert (small - large).abs().mean() < 0.25 * (small - large.roll(6, 0)).abs().mean()


def test_the_first_view_is_the_image_itself_in_any_batch():
    mixed = views(32).images(np.array([2, 8, 29]))
    torch.testing.assert_close(mixed[0], views(32).originals.images(np.array([2]))[0], atol=1e-4, rtol=0)
    assert (mixed[0] - mixed[1]).abs().mean() > 0.02
