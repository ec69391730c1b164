"""PngSuite and the EXIF samples, against decoders and pictures that are not ours."""

import numpy as np
import torch
from torchvision.io import ImageReadMode, decode_image

from onnxferry import Preprocessing
from onnxferry.images import decode


def test_every_png_gives_what_libpng_does_on_white(rig):
    paths = sorted((rig("images") / "pngsuite").glob("[!x]*.png"))
    assert len(paths) > 150
    errors = {}
    for path in paths:
        rgba = decode_image(str(path), ImageReadMode.RGB_ALPHA, apply_exif_orientation=True)
        rgba = (rgba.to(torch.float32) / torch.iinfo(rgba.dtype).max).permute(1, 2, 0).numpy()
        twin = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        errors[path.name] = float(np.abs(np.asarray(decode(path, 32).convert("RGB")) - twin).max())
    assert {name: error for name, error in errors.items() if error > 2} == {}


def test_eight_orientations_give_eight_upright_pictures(rig):
    upright, *others = (
        Preprocessing((90, 60)).apply(path).astype(int) for path in sorted((rig("images") / "exif").glob("*.jpg"))
    )
    assert len(others) == 7
    assert max(np.abs(other - upright).mean() for other in others) < 3 < np.abs(upright[:, ::-1] - upright).mean()
