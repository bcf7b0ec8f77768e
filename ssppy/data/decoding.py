"""A file's text as UTF-8."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ssppy.data.files import File
from ssppy.errors import DataError

_SAMPLE_BYTES = 1 << 20


def encoding_of(file: File) -> str:
    with file.decompressed() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    if is_utf8(sample, is_whole=len(sample) < _SAMPLE_BYTES):
        return "utf-8"
    text, _ = codecs.utf_8_decode(sample, "replace", False)
    if 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"  # with stray bytes, which fail only a column that has them
    import charset_normalizer  # slow to import

    match = charset_normalizer.from_bytes(sample, cp_isolation=["utf_16", "cp1252"], preemptive_behaviour=False).best()
    return match.encoding if match else "utf-8"


def is_utf8(text: bytes, is_whole: bool = True) -> bool:
    try:
        codecs.utf_8_decode(text, "strict", is_whole)
    except UnicodeError:
        return False
    return True


@contextmanager
def utf8_reader(file: File, encoding: str) -> Iterator[Callable[[int], bytes]]:
    """A function that reads on, in UTF-8. A byte that the encoding lacks is kept, to fail only a column in use."""
    with file.decompressed() as stream:
        if encoding == "utf-8":
            yield lambda size: _checked(file, stream.read(size))
            return
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        try:
            yield lambda size: _checked(file, text.read(size).encode(errors="surrogateescape"))
        except UnicodeError as error:
            raise DataError(
                f"{file} is cut off, or is not {encoding}: {error}. Pass encoding= to ssppy.scan."
            ) from None


def _checked(file: File, content: bytes) -> bytes:
    if b"\0" in content:
        raise DataError(f"{file} has NUL bytes, so it is corrupt, or is not text. If it is UTF-16, pass encoding=.")
    return content
