"""Text files as spreadsheets and editors save them."""

import locale
import logging
import re
import sys
from pathlib import Path

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le")
_CODE_PAGES = ("cp1251", "cp1252", "cp1253", "cp932", "cp949", "gb18030")

_log = logging.getLogger(__name__)


def read_text(path: Path, most_bytes: int) -> str:
    """Unicode, or the code page that Excel uses on this PC. Raises ValueError with the cause."""
    import chardet

    if path.stat().st_size > most_bytes:
        raise ValueError(f"it is over the limit of {most_bytes // 2**20:,} MB")
    content, own = path.read_bytes(), locale.getencoding() if sys.platform == "win32" else "cp1252"
    among = {own, *_UNICODE, *_CODE_PAGES} - {"cp65001"}
    encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=among, compat_names=False)[
        "encoding"
    ]
    if encoding not in (own, *_UNICODE):
        doubt = (
            f"it may be in the code page {encoding}, but that cannot be told for sure" if encoding else "it is not text"
        )
        raise ValueError(f"{doubt}; save it as UTF-8, which Excel calls CSV UTF-8")
    text = content.decode(encoding).replace("\xa0", " ")
    if encoding == own and (word := re.search(r"\w{0,20}[^\0-\x7f]+\w{0,20}", text)):
        _log.warning("Read %s in the code page %s. If %r is misspelled, save it as UTF-8.", path, own, word[0])
    return text
