"""The data sets that have a name: what they are, where they are kept, and how they are fetched."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxferry.data.dataset import Dataset
from onnxferry.data.readers.idx import PARTS, IdxFile, file_name, find_idx_files, idx_dataset, read_idx
from onnxferry.errors import DataError, DownloadError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.system.download import download
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import cache_folder, write_whole

SAMPLE_FOLDER = Path(__file__).with_name("fashion_sample")
_MAX_DOWNLOAD_BYTES = 100_000_000


@dataclass(frozen=True)
class NamedSet:
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    sha256: tuple[str, ...]
    """Of the uncompressed files, in the order of `PARTS`."""
    urls: tuple[str, ...] = ()
    torchvision_folder: str = ""


_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_FILLS_THE_FRAME = Preprocessing((28, 28), 1, style="centred", object_fraction=1.0)

NAMED_SETS = {
    "fashion-sample": NamedSet(
        _CLOTHES,
        _FILLS_THE_FRAME,
        (
            "cf313073c7eb485392848071d5c433571d7166043e971e3345b095cc30518084",
            "097b93fbcf9bd5bc648b1a457ddc55c9e4ab49afb33f9ecae8ce068399a75e3a",
            "7cee33c3c6414b1b86c25e665a6c4f41584269de3b7cc9768b1d351922845eef",
            "3128d790775889812b73c4f13923559c8b9e281d112c6ea7862acf60a206a909",
        ),
    ),
    "fashion-mnist": NamedSet(
        _CLOTHES,
        _FILLS_THE_FRAME,
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        (
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        ),
        "FashionMNIST",
    ),
    "mnist": NamedSet(
        tuple("0123456789"),
        Preprocessing((28, 28), 1, style="centred", object_fraction=20 / 28),
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"),
        "MNIST",
    ),
}


def recognise(files: dict[str, IdxFile]) -> str | None:
    """The named set, if any, that these files all belong to."""
    for name, named in NAMED_SETS.items():
        if all(file.sha256 == named.sha256[PARTS.index(part)] for part, file in files.items()):
            return name
    return None


def read_idx_folder(folder: Path, progress: Progress) -> Dataset:
    files = {part: read_idx(path, part) for part, path in find_idx_files(folder).items()}
    name = recognise(files)
    return idx_dataset(name or str(folder), files, NAMED_SETS[name].labels if name else None)


def named_set_at_hand(fingerprint: str | None, data_dir: Path | None) -> Dataset | None:
    """The named set with that fingerprint, if it needs no download."""
    for name in NAMED_SETS if fingerprint else ():
        if len(find_idx_files(_folder(name, data_dir))) == len(PARTS):
            with suppress(DataError):
                if (data := load_named(name, data_dir, silent)).fingerprint == fingerprint:
                    return data
    return None


def load_named(name: str, data_dir: Path | None, progress: Progress) -> Dataset:
    named = NAMED_SETS[name]
    folder = _folder(name, data_dir)
    present = find_idx_files(folder)
    files = {part: read_idx(path, part) for part, path in present.items()}
    for part, file in files.items():
        if recognise({part: file}) != name:
            what = recognise({part: file}) or "damaged, or from another set"
            raise DataError(f"{file.path} is not {name}'s file (it is {what}): remove it, or give another --data-dir.")
    missing = [part for part in PARTS if part not in present]
    for position, part in enumerate(missing):
        try:
            files[part] = _fetch(name, part, folder, progress)
        except DownloadError as error:
            raise DownloadError(
                f"{error} Put {', '.join(map(file_name, missing[position:]))} in {folder}, "
                "or give the folder that holds them with --data-dir."
            ) from error
    return idx_dataset(name, files, named.labels)


def _folder(name: str, data_dir: Path | None) -> Path:
    if not NAMED_SETS[name].urls:
        return SAMPLE_FOLDER
    if data_dir is None:
        return cache_folder() / "data" / name
    inner = (data_dir / name, data_dir / NAMED_SETS[name].torchvision_folder)
    return next(filter(find_idx_files, inner), data_dir)


def _fetch(name: str, part: str, folder: Path, progress: Progress) -> IdxFile:
    failure = DownloadError(f"This installation lacks {name}.")
    for base in NAMED_SETS[name].urls:
        url = base + file_name(part)
        try:
            content = download(url, _MAX_DOWNLOAD_BYTES, progress)
            with tempfile.TemporaryDirectory() as scratch:
                write_whole(Path(scratch, part), content)
                file = read_idx(Path(scratch, part), part)
            if recognise({part: file}) == name:
                write_whole(folder / file_name(part), content)
                return file
        except DownloadError as error:
            failure = error
            continue
        except DataError:
            pass
        failure = DownloadError(f"{url} did not send the expected file (its SHA-256 differs).")
    raise failure
