"""Reading the bytes and the text of a data file, within a limit on its size."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import IO

from sweeper import storage
from sweeper.errors import Refusal

MAX_BYTES = 2 * 1024**3
_CHUNK_BYTES = 1 << 24
_GZIP_SIGNATURE = b"\x1f\x8b"


def ending_of(path: Path) -> str:
    """Return the file's suffix in lower case, without `.gz`: `.csv` for `Data.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_size(path: Path) -> None:
    """Refuse a file or folder that is too large, or that is no regular file, such as a pipe."""
    files = storage.members(path) if path.is_dir() else [path]
    if not all(file.is_file() for file in files):
        raise Refusal(f"{path} is not a regular file. Save the data to one.")
    refuse_if_too_large(sum(file.stat().st_size for file in files), f"{path} is larger than")


def refuse_if_too_large(size: int, finding: str) -> None:
    """Refuse more than `MAX_BYTES`. `finding` opens the message, as in "a.csv is larger than"."""
    if size > MAX_BYTES:
        raise Refusal(f"{finding} {MAX_BYTES // 1024**3} GiB, the limit. Use a sample of it.")


def open_unzipped(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Open a file for reading bytes, through gzip if it is gzipped."""
    with path.open("rb") as file:
        gzipped = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
    return gzip.open(path) if gzipped else path.open("rb")


def read_bytes(path: Path) -> bytes:
    """Return the content of a file, unpacked if it is gzipped."""
    content = io.BytesIO()
    try:
        with open_unzipped(path) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                content.write(chunk)
                refuse_if_too_large(content.tell(), f"{path} holds more than")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise Refusal(f"Cannot read {path}: {reason}.") from None
    return content.getvalue()


def decode(content: bytes, path: Path, encoding: str | None) -> str:
    """Return the content as text, in UTF-8 unless `encoding` names another. No encoding is ever guessed."""
    encoding = encoding or "UTF-8"
    try:
        text = content.decode(encoding)
    except LookupError:
        raise Refusal(f"data.encoding={encoding}: unknown encoding. Try cp1252, cp1251 or utf-16.") from None
    except UnicodeError as error:
        raise _not_text(path, encoding, _place_of(error, content)) from None
    if _looks_binary(text[:4000]):
        raise _not_text(path, encoding, "it is full of zero bytes")
    # Old programs end a file with Ctrl-Z, and database exports pad values with zero bytes.
    return text.removeprefix("\ufeff").rstrip("\0\x1a").replace("\0", "")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of a file, which may be gzipped."""
    return decode(read_bytes(path), path, encoding)


def _looks_binary(text: str) -> bool:
    """Return whether the text has zero bytes between its letters, or beside other control characters.

    UTF-16 without a byte-order mark is often valid UTF-8, and would otherwise be read as other letters.
    """
    return "\0" in text and re.search("\0[^\0]\0|[\x01-\x08]", text) is not None


def _place_of(error: UnicodeError, content: bytes) -> str:
    """Return a phrase that says where decoding failed."""
    line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
    return f"see line {line}"


def _not_text(path: Path, encoding: str, detail: str) -> Refusal:
    """Return the refusal of a file that is in another encoding."""
    return Refusal(
        f"{path} is not text in {encoding} ({detail}). Save it as UTF-8, or name its encoding: data.encoding=cp1252 "
        "for Western European text from Windows, data.encoding=cp1251 for Cyrillic, data.encoding=utf-16 for Excel's "
        "Unicode text."
    )
