"""Fetch a file. Only named data sets and bundles call this; running a model never does."""

from onnxferry.errors import DownloadError, first_line
from onnxferry.system.progress import Progress

_TIMEOUT_SECONDS = 20


def download(url: str, max_bytes: int, progress: Progress) -> bytes:
    import http.client
    import urllib.request

    task = f"Downloading {url.rpartition('/')[2]}"
    content = bytearray()
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            total = response.length or 0
            while block := response.read(1 << 18):
                content += block
                if len(content) > max_bytes:
                    raise DownloadError(f"{url} sent more than {max_bytes:,} bytes.")
                progress(task, len(content), total)
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(f"Cannot download {url}: {first_line(error)}.") from error
    return bytes(content)
