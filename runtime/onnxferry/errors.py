"""Every error that a user can cause."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class OnnxFerryError(Exception):
    """The base class. Its message names the cause and, where there is one, the remedy."""


class SettingError(OnnxFerryError, ValueError):
    """An option has a value that cannot work."""


class ImageError(OnnxFerryError, ValueError):
    """An image cannot be read."""


class DataError(OnnxFerryError, ValueError):
    """A labelled data set cannot be read or used."""


class ModelError(OnnxFerryError, ValueError):
    """A model file or checkpoint cannot be used."""


class ProviderError(OnnxFerryError, RuntimeError):
    """A device cannot run the model."""


class OutputError(OnnxFerryError):
    """A result cannot be written where it was asked for."""


class DownloadError(OnnxFerryError):
    """A file cannot be fetched, or is not the one expected."""


class InstallError(OnnxFerryError, ImportError):
    """A package is missing, or clashes with another."""


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in the onnxferry folder'


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into advice on which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InstallError(f"{purpose} needs {error.name}: {install_hint(extra)}.") from error


def require_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"Unknown {setting} {value!r}; choose from {', '.join(choices)}.")


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(". ")
