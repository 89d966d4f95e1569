"""A text file's lines, and the spelling of names."""

import gzip
import io
import json
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ablation_hooks.errors import UserError, one_line


def column_key(name: object) -> str:
    return "_".join(folded(str(name)).split())


def folded(name: str) -> str:
    """For comparing names: case, spaces around it and the way in which accents are encoded do not count."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def unzipped(path: Path) -> Path:
    """Its name without `.gz`, for the stem and the suffix."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def suffix_of(path: Path) -> str:
    return unzipped(path).suffix.lower()


def or_zipped(path: Path) -> Path:
    """For a file that is looked for by a fixed name."""
    zipped = path.with_name(f"{path.name}.gz")
    return zipped if zipped.is_file() and not path.exists() else path


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """UTF-8, or the UTF-16 of Excel's "Unicode Text"; gzipped if its name says so."""
    try:
        with path.open("rb") if unzipped(path) == path else gzip.open(path) as stream:
            yield io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), newline=newline)
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again in UTF-8.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"Cannot unzip {path}: {one_line(error)}. Fetch it again, or correct its name.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> list[str]:
    """Without their ends. Only LF, CRLF and CR end a line: `str.splitlines` would also cut at U+2028 and the like."""
    with open_text(or_zipped(path)) as file:
        return [line.removesuffix("\n") for line in file]
