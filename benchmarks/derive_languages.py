"""Writes ablation_hooks/data/languages.json from Glottolog 5.1 (Hammarström et al., CC BY 4.0).

    python benchmarks/derive_languages.py TABLE.tsv

The table has a row for each ISO 639-3 code of glottolog-cldf, with the columns `iso639_3`, `name`, `family` and
`lineage`: the names of the language's ancestors from the top, joined by " > ".
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

OUT = Path(__file__).parents[1] / "ablation_hooks" / "data" / "languages.json"
SOURCE = "Derived from Glottolog 5.1 (Hammarström, Forkel, Haspelmath and Bank; glottolog.org), CC BY 4.0."

# A branch is the first node below its family, after these, which hold most of theirs.
TRUNKS = {"Classical Indo-European", "Balto-Slavic", "Indo-Iranian", "Graeco-Phrygian", "Common Turkic"}
TRUNKS |= {"Volta-Congo", "Benue-Congo"}
# Deeper nodes that are the customary branch.
BRANCHES = {"Romance", "Narrow Bantu", "Daic", "Lolo-Burmese", "Kipchak", "South Dravidian II"}
# The names that papers on XNLI use.
RENAMED = {
    "Atlantic-Congo": "Niger-Congo",
    "Tai-Kadai": "Kra-Dai",
    "Narrow Bantu": "Bantu",
    "Daic": "Tai",
    "Greek": "Hellenic",
    "South Dravidian II": "South-Central Dravidian",
}
# Glottolog's drawers, whose members share no ancestor.
UNRELATED = {"Artificial Language", "Mixed Language", "Pidgin", "Sign Language", "Speech Register", "Unclassifiable"}
SPURIOUS = {"Bookkeeping", "Unattested"}


def groups(row: dict[str, str]) -> tuple[str, str]:
    if row["family"] in UNRELATED:
        return row["name"], row["name"]
    below = [node for node in row["lineage"].split(" > ")[1:] if node not in TRUNKS]
    branch = next((node for node in below if node in BRANCHES), below[0] if below else row["name"])
    return RENAMED.get(row["family"], row["family"]), RENAMED.get(branch, branch)


def main(path: str) -> None:
    branches: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    with Path(path).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            if row["family"] not in SPURIOUS:
                branches[groups(row)][row["iso639_3"]] = row["name"]
    rows = [[*key, dict(sorted(names.items()))] for key, names in sorted(branches.items())]
    lines = ",\n".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)
    OUT.write_text(f'{{"source": "{SOURCE}",\n"branches": [\n{lines}\n]}}\n', "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
