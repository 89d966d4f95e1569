"""The sentences that train the classifiers: a word and its language on each line, and an empty line after each."""

from collections.abc import Sequence
from pathlib import Path

from ablation_hooks.errors import UserError
from ablation_hooks.studies.language_id.settings import WHERE
from ablation_hooks.studies.language_id.word_lists import read_word_list

NEITHER = -1
Sentence = list[tuple[str, int]]
"""Each word with its language's place in the pair, or NEITHER."""


def pair_folders(parent: Path) -> dict[frozenset[str], Path]:
    """By their languages: `en-es`, `es-en` and `EN_ES` are one pair."""
    found: dict[frozenset[str], Path] = {}
    for path in sorted(parent.glob("*[-_]*/")):
        codes = frozenset(path.name.lower().replace("_", "-").split("-"))
        if len(codes) == 2 and found.setdefault(codes, path) != path:
            raise UserError(f"{found[codes]} and {path} are for the same pair of languages. Keep one of them.")
    return found


def read_corpus(data: Path, languages: Sequence[str], code_mixed: bool) -> dict[str, list[Sentence]]:
    """The splits `train` and `val`."""
    parent = data / ("code-mixed" if code_mixed else "monolingual")
    folders = pair_folders(parent)
    if frozenset(languages) not in folders:
        cure = f"It has {', '.join(path.name for path in folders.values())}." if folders else WHERE
        if not code_mixed and frozenset(languages) in pair_folders(data / "code-mixed"):
            cure = "That pair is under code-mixed/: add --code-mixed."
        raise UserError(f"Found no folder {'-'.join(languages)} in {parent}. {cure}")
    folder = folders[frozenset(languages)]
    return {split: read_labelled(folder / f"{split}.txt", languages) for split in ("train", "val")}


def read_labelled(path: Path, languages: Sequence[str]) -> list[Sentence]:
    labels = {languages[0]: 0, languages[1]: 1, "other": NEITHER}
    sentences: list[Sentence] = [[]]
    expected = f"a word, a tab and one of {', '.join(labels).upper()}"
    for row in read_word_list(path, expected, lambda label: label.lower() in labels):
        if row:
            sentences[-1].append((row[0], labels[row[1].lower()]))
        else:
            sentences.append([])
    seen = {label for sentence in sentences for _, label in sentence}
    for label, code in enumerate(languages):
        if label not in seen:
            raise UserError(f"{path} has no word labelled {code.upper()}. The classifiers need both languages.")
    return [sentence for sentence in sentences if sentence]
