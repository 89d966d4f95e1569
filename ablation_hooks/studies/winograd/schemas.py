"""Reading XWINO's `dataset.tsv`."""

import csv
import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ablation_hooks.analysis.settings import OVERALL
from ablation_hooks.data.text import read_lines
from ablation_hooks.errors import UserError
from ablation_hooks.studies.winograd.settings import SOURCE

_COLUMNS = 7
_SEPARATORS = "\t,;|"


@dataclass(frozen=True)
class Schema:
    language: str
    sentence: str
    pronoun: str
    candidates: tuple[str, ...]
    correct: tuple[bool, ...] = ()
    letters_before: int = 0
    """How many letters and digits precede the pronoun that is meant, where it recurs."""
    original: str = ""
    """The English sentence that this one translates."""


def read_schemas(path: Path) -> tuple[dict[int, Schema], list[int]]:
    """The rows by their line, and the lines of a title or header above them."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. {SOURCE}.")
    schemas: dict[int, Schema] = {}
    headings = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip(f'{_SEPARATORS}" '):
            continue
        if schema := _parsed(line):
            schemas[number] = schema
        elif not schemas and line.count("[") < 2:
            headings.append(number)
        else:
            raise UserError(
                f"{path}, line {number}: expected {_COLUMNS} columns: language, source, English original, sentence, "
                f"and in JSON its words, pronoun and candidates. {SOURCE}."
            )
    if not schemas:
        raise UserError(f"{path} holds no Winograd schema in the {_COLUMNS} columns of XWINO. {SOURCE}.")
    for number, schema in schemas.items():
        if schema.language in ("", OVERALL):
            raise UserError(f"{path}, line {number}: the language is {schema.language!r}. Give a code such as en.")
    return schemas, headings


def tidied(text: str) -> str:
    """Without the spaces that word tokenizers leave before commas, full stops and 's."""
    return re.sub(r" (?=[,.]|'s\b)", "", " ".join(unicodedata.normalize("NFC", text).split()))


def letters_in(text: str) -> int:
    return sum(map(str.isalnum, text))


def _parsed(line: str) -> Schema | None:
    """The authors quote nothing, and a spreadsheet quotes the JSON. So only one reading leaves that JSON valid."""
    for separator in [None, *_SEPARATORS]:
        with suppress(ValueError, TypeError, KeyError, csv.Error):
            fields = next(csv.reader([line], delimiter=separator)) if separator else line.split("\t")
            if not "".join(fields[_COLUMNS:]).strip():
                return _schema(*(field.strip() for field in fields[:_COLUMNS]))
    return None


def _schema(language: str, _: str, original: str, sentence: str, words: str, pronoun: str, candidates: str) -> Schema:
    pronoun_text, (start, _), _ = json.loads(pronoun)
    pairs = [(tidied(text), correct) for text, _, _, correct in json.loads(candidates)]
    return Schema(
        unicodedata.normalize("NFC", language.lower()),
        tidied(sentence),
        tidied(pronoun_text).rstrip(".,"),
        tuple(text for text, _ in pairs),
        tuple({True: True, False: False}[correct] for _, correct in pairs),
        letters_in("".join(json.loads(words)[:start])),
        "" if original == "?" else tidied(original),
    )
