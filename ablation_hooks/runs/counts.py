"""What became of each language's examples on their way into the model, and how to say it."""

from collections.abc import Mapping

Counts = Mapping[str, Mapping[str, int]]
"""By language: `examples`, those `truncated`, their `tokens` less the special ones, those `unknown`; and of the whole
split, the rows that are `unlabelled`."""

_MANY_TRUNCATED = 0.1
_MOSTLY = 0.5


def truncation(counts: Counts) -> str:
    cut = {code: own["truncated"] for code, own in counts.items() if own["truncated"]}
    total = sum(own["examples"] for own in counts.values())
    where = f" ({', '.join(f'{code} {count:,}' for code, count in cut.items())})" if cut and len(counts) > 1 else ""
    return f"{sum(cut.values()):,} of {total:,} examples are truncated to the maximum length{where}."


def token_warnings(counts: Counts) -> list[str]:
    """A sentence for each language whose texts hardly reach the model."""
    warnings = []
    for code, own in counts.items():
        if own["unknown"] > _MOSTLY * own["tokens"]:
            warnings.append(
                f"The tokenizer maps {own['unknown'] / own['tokens']:.0%} of the tokens in {code} to its unknown "
                "token, so the model cannot read that language. Leave it out, or choose another model."
            )
        if own["truncated"] > _MANY_TRUNCATED * own["examples"]:
            warnings.append(
                f"{own['truncated']:,} of {own['examples']:,} examples in {code} are truncated. "
                "Raise --max-length, if the model takes more."
            )
    return warnings
