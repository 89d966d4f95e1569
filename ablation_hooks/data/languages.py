"""One table of languages: families and branches from Glottolog, and names and scripts from the Unicode CLDR."""

import json
from functools import cache
from importlib.resources import files

from ablation_hooks.data.directions import Direction
from ablation_hooks.data.language_names import canonical, english_name, parsed, script_name


def groups_of(code: str) -> dict[str, str]:
    """The `name`, `family`, `branch` and `script` of `de`, `deu`, `deu_Latn` or `German`. Empty if it is unknown."""
    language = parsed(code)
    if not language or not (row := _table().get(language.code)):
        return {}
    name, family, branch = row
    groups = {"name": english_name(language.code) or name, "family": family, "branch": branch}
    return groups | ({"script": script} if (script := script_name(language)) else {})


def groups_of_direction(direction: Direction) -> dict[str, str]:
    """Those of the target, or of the source in a translation into English."""
    groups = groups_of(direction.target)
    return groups_of(direction.source) if groups.get("name") == "English" else groups


@cache
def _table() -> dict[str, tuple[str, str, str]]:
    """Glottolog has no macrolanguages, so each stands for its main member: `zh` for Mandarin."""
    branches = json.loads(files(__package__).joinpath("languages.json").read_text("utf-8"))["branches"]
    rows = {code: (name, family, branch) for family, branch, names in branches for code, name in names.items()}
    return {canonical(code): row for code, row in rows.items()} | rows
