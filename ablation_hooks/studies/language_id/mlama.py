"""Test sentences from mLAMA (Kassner, Dufter and Schütze 2021): a relation's template, with a fact's object hidden."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ablation_hooks.data.text import or_zipped, read_lines, unzipped
from ablation_hooks.errors import UserError
from ablation_hooks.studies.language_id.cloze import Cloze, Clozes

_WHERE = "Give --templates the unpacked folder mlama1.1, from github.com/norakassner/mlama."
Facts = dict[tuple[str, str], list[str]]
"""A subject and an object, by the relation and by the `lineid` that is the same in every language."""


def read_templates(folder: Path, languages: Sequence[str]) -> list[Clozes]:
    for code in languages:
        if not or_zipped(folder / code / "templates.jsonl").is_file():
            raise UserError(f"Found no {folder / code / 'templates.jsonl'}. {_WHERE}")
    facts = [_facts(folder / code) for code in languages]
    return [_filled(folder / code, facts[side], facts[1 - side]) for side, code in enumerate(languages)]


def _filled(folder: Path, facts: Facts, translated: Facts) -> Clozes:
    templates = {name: text for name, (text,) in _records(folder / "templates.jsonl", "relation", "template").items()}
    clozes = Clozes("mLAMA templates")
    for item, (key, (subject, answer)) in enumerate(facts.items()):
        template = templates.get(key[0], "")
        if template.count("[Y]") != 1 or "[X]" not in template:
            clozes.left_out["no template with [X] and one [Y]"] += 1
        elif key not in translated:
            clozes.left_out["the other language lacks the fact"] += 1
        else:
            left, right = (side.replace("[X]", subject) for side in template.split("[Y]"))
            clozes.usable.append(Cloze(item, left, right, answer, translated[key][1]))
    return clozes


def _facts(folder: Path) -> Facts:
    """Of T-REx's relations, which the paper takes."""
    paths = sorted(path for path in set(map(unzipped, folder.glob("*"))) if re.fullmatch(r"P\d+\.jsonl", path.name))
    if not paths:
        raise UserError(f"{folder} has no file of facts, such as P17.jsonl. {_WHERE}")
    return {
        (path.stem, line): fact
        for path in paths
        for line, fact in _records(path, "lineid", "sub_label", "obj_label").items()
    }


def _records(path: Path, key: str, *names: str) -> dict[str, list[str]]:
    records: dict[str, list[str]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            name, values = str(record[key]), [record[name].strip() for name in names]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            wanted = ", ".join((key, *names))
            raise UserError(f"{path}, line {number}: expected a JSON object with {wanted}. Fix that line.") from error
        if records.setdefault(name, values) != values:
            raise UserError(f"{path}, line {number}: an earlier line has the same {key}. Keep one of them.")
    return records
