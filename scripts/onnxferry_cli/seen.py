"""`predict --show`: save the pixels that the model was given."""

import io
from itertools import count
from pathlib import Path

from PIL import Image

from onnxferry import Preprocessing
from onnxferry.storage import writing_to


def save_seen(source: str, preprocessing: Preprocessing, folder: Path) -> None:
    pixels, file = preprocessing.apply(source), io.BytesIO()
    Image.fromarray(pixels[..., 0] if preprocessing.channels == 1 else pixels).save(file, "PNG")
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / f"{Path(source).stem}{f'-{number}' if number > 1 else ''}.seen.png"
            if not path.exists():
                path.write_bytes(file.getvalue())
            if path.read_bytes() == file.getvalue():
                return
