"""PngSuite and the EXIF samples, against decoders and pictures that are not ours."""

import io

import numpy as np
import png

from onnxferry import Preprocessing
from onnxferry.image.decoding import decode


def without_significant_bits(path):
    """pypng would drop the low bits that an sBIT chunk calls insignificant; viewers keep them."""
    file = io.BytesIO()
    png.write_chunks(file, [chunk for chunk in png.Reader(bytes=path.read_bytes()).chunks() if chunk[0] != b"sBIT"])
    return file.getvalue()


def test_every_png_gives_what_another_decoder_does_on_white(rig):
    paths = sorted((rig("images") / "pngsuite").glob("[!x]*.png"))
    assert len(paths) > 150
    errors = {}
    for path in paths:
        width, height, rows, info = png.Reader(bytes=without_significant_bits(path)).asRGBA()
        rgba = np.array(list(rows), float).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        twin = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        errors[path.name] = float(np.abs(np.asarray(decode(path, 32).convert("RGB")) - twin).max())
    assert {name: error for name, error in errors.items() if error > 2} == {}


def test_eight_orientations_give_eight_upright_pictures(rig):
    upright, *others = (
        Preprocessing((90, 60)).apply(path).astype(int) for path in sorted((rig("images") / "exif").glob("*.jpg"))
    )
    assert len(others) == 7
    assert max(np.abs(other - upright).mean() for other in others) < 3 < np.abs(upright[:, ::-1] - upright).mean()
