"""Which files of a folder hold a split, and the languages that their names give. Opens no table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ablation_hooks.data.definition import TaskConfig
from ablation_hooks.data.language_names import is_name, iso_code, looks_like_code
from ablation_hooks.data.saved import is_table
from ablation_hooks.data.text import suffix_of, unzipped
from ablation_hooks.errors import UserError

_HUB_SUFFIXES = (".parquet", ".jsonl")
_SUFFIXES = (".parquet", ".pq", ".tsv", ".csv", ".jsonl", ".ndjson")
# Files of these kinds also lie beside data for other reasons.
_IF_NAMED = (".xlsx", ".json", ".txt")
# In a file's name, mt_ha is a code and abc_ha is none.
_CODE_IN_A_NAME = re.compile(r"[a-z]{2}([-_][a-z0-9]{2,4})*|[a-z]{3}([-_][a-z]{4})?", re.IGNORECASE)
_PART = re.compile(r"(?:^|[-_. ])(?:part|shard|chunk)?[-_. ]?\d+$", re.IGNORECASE)
_TWO_LETTER_CODE = re.compile(r"[a-z]{2}([-_]([a-z]{2}|hans|hant|latn|cyrl))?", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-\d+.*|-\d{4,}$")
_MARKS = "._- "
_DEPTH = 2


@dataclass
class SplitFiles:
    files: dict[Path, str | None]
    """Each with its language, if its name or its folder gives one."""
    notes: list[str] = field(default_factory=list)


def find(task: TaskConfig, data: Path, split: str, asked: Sequence[str]) -> SplitFiles:
    """No files, if the data lacks the split. A file that is named directly is taken whatever its name."""
    if is_table(data):
        return SplitFiles({data: _lone_language(task, data)})
    if (layout := _by_folder(task, data, split, asked)).files:
        beside = [path for path in _tables(task, data) if split_of(task, path) == split]
        is_hubs = all(path.suffix in _HUB_SUFFIXES and code in task.languages for path, code in layout.files.items())
        if beside and not is_hubs:
            raise UserError(f"Both {beside[0]} and {next(iter(layout.files))} hold a {split} split. Move one away.")
        layout.notes += [f"{path} is not read, since the languages' folders hold the split." for path in beside]
        return layout
    for depth in range(_DEPTH + 1):
        folders = sorted(data.glob("/".join(["[!._]*"] * depth))) if depth else [data]
        folders = [folder for folder in folders if not is_table(folder) and not is_table(folder.parent)]
        holding = {folder: files for folder in folders if (files := _side_by_side(task, folder, split, depth == 0))}
        if len(holding) > 1:
            first, second, *_ = holding
            raise UserError(
                f"Both {first} and {second} hold a {split} split. Give --data one of them; or, if they are "
                "languages, name them in --languages."
            )
        for folder, files in holding.items():
            layout = _named(task, files)
            others = [path for path in sorted(folder.glob("[!.~]*")) if _is_table_like(path) and path not in files]
            if left := [path.name for path in others if not split_of(task, path)]:
                layout.notes.append(f"Not read, since their names give no split: {', '.join(left)}.")
            if depth:
                layout.notes.append(f"The {split} split is read from {folder}.")
            return layout
    return SplitFiles({})


def split_of(task: TaskConfig, path: Path) -> str | None:
    """The split that a file's name gives."""
    return _parts(task, path)[1]


def default_split(task: TaskConfig, data: str | None) -> str:
    """The one that a file's name gives, or else the most suitable for a test."""
    path = Path(data or task.data).expanduser()
    named = split_of(task, path) if is_table(path) else None
    liked = [named, task.canonical_split("test"), task.canonical_split("validation")]
    others = sorted(task.splits, key=lambda name: name == task.canonical_split("train"))
    return next((name for name in liked if name in task.splits), None) or others[0]


def own_name(task: TaskConfig, path: Path, others: Sequence[Path]) -> str:
    """What tells a file from the others: `yoruba` for nli_yoruba.csv beside nli_hausa.csv. Shards have none."""

    def words(file: Path) -> list[str]:
        before, _, after = _parts(task, file)
        return re.findall(r"[^._\s-]+", _PART.sub("", f"{before} {after}".strip()).lower())

    shared = set.intersection(*(set(words(file)) for file in others))
    return task.canonical_language("-".join(word for word in words(path) if word not in shared))


def names_a_language(task: TaskConfig, word: str, asked: Sequence[str]) -> bool:
    named = [*task.languages, *map(task.canonical_language, asked)]
    return word in named or (looks_like_code(word) and not task.canonical_split(word)) or is_name(word)


def hinted_language(task: TaskConfig, path: Path) -> str | None:
    """A known language that the name of a lone file or of its folder gives, though too weakly to be taken."""
    before, _, after = _parts(task, path)
    name, folder = after or before, path.absolute().parent.name
    is_known = len(iso_code(name) or "") == 2 or is_name(name)
    return name if is_known else folder if is_name(folder) else None


def are_shards(paths: Sequence[Path]) -> bool:
    return len({(path.parent, _SHARD.sub("", _stem(path))) for path in paths}) == 1


def _stem(path: Path) -> str:
    """A folder that holds a table may have no suffix to take off."""
    return path.name if path.is_dir() and suffix_of(path) not in _SUFFIXES else unzipped(path).stem


def _parts(task: TaskConfig, path: Path) -> tuple[str, str | None, str]:
    """A name before its split, the split, and the name after it."""
    stem = _SHARD.sub("", _stem(path))
    # A split of the task's own, such as test_matched, goes before its first word.
    own = "".join(f"{re.escape(name)}|" for name in sorted(task.splits, key=len, reverse=True))
    words = re.finditer(rf"(?<![^\W_])(?:{own}[^\W_]+)(?![^\W_])", stem, re.IGNORECASE)
    found = [(word, split) for word in words if (split := task.canonical_split(word[0]))]
    # train_dev_test.csv is no one split.
    if len({split for _, split in found}) != 1:
        return stem, None, ""
    word, split = found[0]
    return stem[: word.start()].strip(_MARKS), split, stem[word.end() :].strip(_MARKS)


def _is_table_like(path: Path) -> bool:
    suffix = suffix_of(path)
    return suffix in (*_SUFFIXES, ".xlsx") or (suffix in _IF_NAMED and looks_like_code(_stem(path)))


def _tables(task: TaskConfig, folder: Path) -> list[Path]:
    entries = sorted(folder.glob("[!.~]*"))
    plain = [path for path in entries if path.is_file() and path.suffix.lower() in _SUFFIXES]

    def counts(path: Path) -> bool:
        # Beside test.csv, test.csv.gz and test.xlsx are what it was made from.
        if unzipped(path) in plain or (suffix_of(path) == ".xlsx" and path.stem in map(_stem, plain)):
            return path in plain
        if path.is_dir():
            return is_table(path)
        if suffix_of(path) not in _IF_NAMED:
            return suffix_of(path) in _SUFFIXES
        has_language = suffix_of(path) != ".txt" and _language(task, path, _TWO_LETTER_CODE)
        return bool(split_of(task, path) or has_language or (suffix_of(path) == ".xlsx" and not plain))

    return list(filter(counts, entries))


def _by_folder(task: TaskConfig, data: Path, split: str, asked: Sequence[str]) -> SplitFiles:
    """The hub's layout: en/test-00000-of-00001.parquet."""
    layout, passed = SplitFiles({}), []
    for folder in sorted(data.glob("[!.]*/")):
        if is_table(folder):
            continue
        files = [path for path in sorted(folder.glob(f"{split}[-.]*")) if path.suffix in _HUB_SUFFIXES]
        every = [path for path in _tables(task, folder) if split_of(task, path) == split]
        if files and (beside := [str(path) for path in every if path not in files]):
            layout.notes.append(f"Not read, since {files[0].name} holds the split: {', '.join(beside)}.")
        files = files or every
        language = task.canonical_language(folder.name.rpartition("=")[2])
        if files and _stands_for(task, language, files, asked):
            if len(set(map(suffix_of, files))) > 1:
                names = " and ".join(path.name for path in {path.suffix: path for path in files}.values())
                raise UserError(f"{folder} holds its {split} split in several formats: {names}. Keep one.")
            layout.files |= dict.fromkeys(files, language)
        elif files:
            passed.append(folder.name)
    # Beside en/ and de/, old/ is no language, and nothing tells it from yor/.
    if set(layout.files.values()) & set(task.languages):
        wanted = {*task.languages, *map(task.canonical_language, asked)}
        wanted |= {code for code in set(map(str, layout.files.values())) - wanted if is_name(code)}
        if strangers := sorted({str(code) for code in layout.files.values()} - wanted):
            layout.files = {path: code for path, code in layout.files.items() if code in wanted}
            layout.notes.append(
                f"Not read unless --languages names them, as the task lacks them: {', '.join(strangers)}."
            )
    if passed:
        layout.notes.append(
            f"Not read unless --languages names them, as they are no known language: {', '.join(passed)}."
        )
    return layout


def _stands_for(task: TaskConfig, language: str, files: Sequence[Path], asked: Sequence[str]) -> bool:
    """Whether a folder of this name is one language's: tsv/ is not, if it holds test-en.tsv."""
    named = {_language(task, path, _CODE_IN_A_NAME) for path in files} - {None, language}
    if named & set(task.languages):
        return False
    return language in task.languages or (len(named) < 2 and names_a_language(task, language, asked))


def _side_by_side(task: TaskConfig, folder: Path, split: str, is_top: bool) -> list[Path]:
    """test-en.tsv and test-de.tsv; or, where no name gives a split, en.csv and de.csv."""
    splits = {path: split_of(task, path) for path in _tables(task, folder)}
    if any(splits.values()):
        return [path for path in splits if splits[path] == split]
    return list(splits) if is_top or task.canonical_split(folder.name) == split else []


def _named(task: TaskConfig, files: Sequence[Path]) -> SplitFiles:
    # XNLI's download has each split both as TSV and as JSON Lines.
    ranks = {suffix: -rank for rank, suffix in enumerate([*_SUFFIXES, *_IF_NAMED])}
    first = {_stem(path): path for path in sorted(files, key=lambda path: ranks.get(suffix_of(path), -len(ranks)))}
    kept = sorted(first.values())
    notes = [f"{first[_stem(path)]} is read, and not {path.name} beside it." for path in files if path not in kept]
    if len(kept) == 1:
        return SplitFiles({kept[0]: _lone_language(task, kept[0])}, notes)
    languages = {path: _language(task, path, _CODE_IN_A_NAME) for path in kept}
    if len(set(languages.values())) == 1:
        languages = {path: _language(task, path, _TWO_LETTER_CODE) for path in kept}
    return SplitFiles(languages, notes)


def _language(task: TaskConfig, path: Path, code: re.Pattern[str]) -> str | None:
    before, _, after = _parts(task, path)
    name = after or before
    last = task.canonical_language(re.split(r"[._\s-]", name)[-1])
    if (language := task.canonical_language(name)) in task.languages or (
        code.fullmatch(name) and looks_like_code(name)
    ):
        return language
    return last if last in task.languages else None


def _lone_language(task: TaskConfig, path: Path) -> str | None:
    """Three letters alone could be anything: nli.csv, test_set.csv."""
    folder = task.canonical_language(path.absolute().parent.name)
    return _language(task, path, _TWO_LETTER_CODE) or (folder if folder in task.languages else None)
