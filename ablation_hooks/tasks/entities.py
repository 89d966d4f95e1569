"""From a sentence's tags to its entities, as the CoNLL evaluation and seqeval read them."""

import re
from collections.abc import Iterable, Sequence

_TAG = re.compile(r"O|[BIESLU](-.+)?")
_OPENS, _CLOSES = "BSU", "ESLU"
# The tags of an entity of one word; and of a longer one's first, inner and last words.
_SCHEMES = {"IOB1": "IIII", "IOB2": "BBII", "IOBES": "SBIE", "BILOU": "UBIL"}


def mark_entities(tags: Iterable[str]) -> bool:
    """Whether these are the tags of a scheme such as IOB2, IOBES or BILOU, and not parts of speech."""
    return all(map(_TAG.fullmatch, tags))


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each one's type, first word and last word. An `I-` that continues nothing begins an entity."""
    found: list[tuple[str, int, int]] = []
    is_open = False
    for place, tag in enumerate(tags):
        if tag != "O" and is_open and tag[0] not in _OPENS and tag[2:] == found[-1][0]:
            found[-1] = (*found[-1][:2], place)
        elif tag != "O":
            found.append((tag[2:], place, place))
        is_open = tag != "O" and tag[0] not in _CLOSES
    return set(found)


def scheme_of(sentences: Sequence[Sequence[str]]) -> str:
    """IOB1 has the tags of IOB2, but begins an entity with `B-` only right after another of its type."""
    letters = {tag[0] for tags in sentences for tag in tags}
    if ending := next((name for name, own in (("IOBES", "ES"), ("BILOU", "LU")) if letters & set(own)), None):
        return ending
    openings = [tags[first][0] for tags in sentences for _, first, _ in entities(tags)]
    return "IOB1" if openings.count("I") > len(openings) / 2 else "IOB2"


def in_scheme(tags: Sequence[str], scheme: str) -> list[str]:
    """The same entities."""
    alone, opening, inner, closing = list(_SCHEMES[scheme])
    written = list(tags)
    for kind, first, last in entities(tags):
        letters = [alone] if first == last else [opening, *inner * (last - first - 1), closing]
        if scheme == "IOB1" and first and tags[first - 1] != "O" and tags[first - 1][2:] == kind:
            letters[0] = "B"
        written[first : last + 1] = [letter + tags[first][1:] for letter in letters]
    return written
