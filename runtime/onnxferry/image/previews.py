"""The pixels that the model was given, as a picture."""

import hashlib
import io
from collections import Counter
from pathlib import Path

from onnxferry.arrays import Pixels
from onnxferry.image.decoding import from_array
from onnxferry.system.storage import writing_to


def as_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    from_array(pixels).save(file, "PNG")
    return file.getvalue()


class PreviewFolder:
    """Saves `NAME.seen.png`, `NAME-2.seen.png` and so on. It overwrites nothing, and a repeat adds nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Each numbered file is looked at once, however many sources share its name.
        self._last_number: Counter[str] = Counter()
        self._present: set[tuple[str, bytes]] = set()

    def save(self, source: str, pixels: Pixels) -> None:
        name, content = Path(source).stem, as_png(pixels)
        wanted = name, hashlib.sha256(content).digest()
        with writing_to(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            while wanted not in self._present:
                self._last_number[name] += 1
                number = self._last_number[name]
                path = self._folder / f"{name}{f'-{number}' if number > 1 else ''}.seen.png"
                if not path.exists():
                    with path.open("xb") as file:
                        file.write(content)
                self._present.add((name, hashlib.sha256(path.read_bytes()).digest()))
