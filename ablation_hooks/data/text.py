"""A text file's lines, and the spelling of names."""

import unicodedata
from pathlib import Path

from ablation_hooks.errors import UserError


def column_key(name: object) -> str:
    return "_".join(folded(str(name)).split())


def folded(name: str) -> str:
    """For comparing names: case, spaces around it and the way in which accents are encoded do not count."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def read_lines(path: Path) -> list[str]:
    """Without their ends. Only LF, CRLF and CR end a line: `str.splitlines` would also cut at U+2028 and the like."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return [line.removesuffix("\n") for line in file]
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again in UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
