"""A transformers image processor as a `Preprocessing`, which is checked against the processor itself."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from onnxferry.arrays import Floats
from onnxferry.errors import ModelError, SettingError, first_line, needs_extra
from onnxferry.image.preprocessing import Preprocessing

PROCESSOR_NAME = "preprocessor_config.json"

_SHAPES = ((480, 640), (700, 460), (300, 300), *((256, 256 + spare) for spare in range(41, 45)))
"""The last few show how a crop's offset is rounded."""
_MOST_DIFFERENCE = 2 / 255


class ImageProcessor:
    def __init__(self, source: str) -> None:
        """`source` is a folder or a name on the Hugging Face Hub."""
        with needs_extra("hf", f"Reading {PROCESSOR_NAME}"):
            from transformers import AutoImageProcessor
        try:
            self._processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        except Exception as error:  # The library and its HTTP client have many errors.
            raise ModelError(f"Cannot load the image processor of {source}: {first_line(error)[:200]}.") from error
        self._source = source

    def whole_frame(self) -> Preprocessing:
        """Its size and normalisation, which flat pictures show."""
        black, white, red = (self._run(Image.new("RGB", (500, 500), colour)) for colour in ("black", "white", "red"))
        channels, height, width = black.shape
        low, high, mixed = (each[:, height // 2, width // 2].astype(float) for each in (black, white, red))
        if channels != 3 or not (high > low).all() or not np.allclose(mixed, [high[0], *low[1:]], atol=1e-3):
            raise self._refusal("changes the colours in a way")
        mean, std = ([float(f"{value:.5g}") + 0 for value in each] for each in (-low / (high - low), 1 / (high - low)))
        return Preprocessing((height, width), 3, mean, std)

    def native(self) -> Preprocessing:
        frame = self.whole_frame()
        interpolation = Image.Resampling(int(getattr(self._processor, "resample", 2))).name.lower()
        sides = (dict(getattr(self._processor, "size", None) or {}).get("shortest_edge"), min(frame.size))
        fractions = [getattr(self._processor, "crop_pct", None), *(min(frame.size) / side for side in sides if side)]
        framings: list[dict[str, Any]] = [
            {},
            *(
                {"resize": "crop", "crop_fraction": fraction, "crop_rounds_down": rounds_down}
                for fraction in filter(None, fractions)
                for rounds_down in (True, False)
            ),
        ]
        for framing in framings:
            try:
                candidate = replace(frame, interpolation=interpolation, **framing)  # type: ignore[arg-type]
            except SettingError:
                continue
            if all(self._agrees(candidate, _test_picture(shape)) for shape in _SHAPES):
                return candidate
        raise self._refusal("resizes and crops in a way")

    def _agrees(self, candidate: Preprocessing, picture: Image.Image) -> bool:
        ours, theirs = candidate.normalise(candidate.apply(picture)[None])[0], self._run(picture)
        return ours.shape == theirs.shape and bool(np.abs(ours - theirs).mean() * max(candidate.std) < _MOST_DIFFERENCE)

    def _run(self, picture: Image.Image) -> Floats:
        return np.asarray(self._processor(images=picture, return_tensors="pt")["pixel_values"][0], np.float32)

    def _refusal(self, cause: str) -> ModelError:
        return ModelError(
            f"The image processor of {self._source}, {type(self._processor).__name__}, {cause} that onnxferry "
            "cannot reproduce, so its answers would differ."
        )


def _test_picture(shape: tuple[int, int]) -> Image.Image:
    """Blotches, so that a shift of one pixel shows."""
    blotches = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    return Image.fromarray(blotches).resize(shape[::-1], Image.Resampling.BICUBIC)
