"""Writing the demo's examples in other forms, and reading them back."""

import csv
import io

from tiny import LABELS, demo_rows

from ablation_hooks.data.registry import get_task
from ablation_hooks.data.sources import locate
from ablation_hooks.data.splits import read_split

COLUMNS = ["premise", "hypothesis", "label"]


def read(data, languages=(), split="test", task="xnli"):
    task = get_task(task)
    sources = locate(task, data and str(data), split, languages)
    return {code: read_split(task, split, code, source) for code, source in sources.items()}


def rows_of(split):
    texts = split.texts.to_list()
    return [row | {"label": LABELS[label]} for row, label in zip(texts, split.labels, strict=True)]


def raw(rows, header=True, separator="\t"):
    """With no quoting, as XNLI and GLUE write it."""
    lines = [list(rows[0])] * header + [list(row.values()) for row in rows]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


def quoted(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def with_languages(codes, ids=False):
    """`codes` has the demo's language that stands for each."""
    return [
        row | {"language": code} | ({"id": f"x{item}"} if ids else {})
        for code, source in codes.items()
        for item, row in enumerate(demo_rows(source))
    ]
