"""From a sentence's tags to its entities, as the CoNLL evaluation and seqeval read them."""

import re
from collections.abc import Iterable, Sequence

_TAG = re.compile(r"O|[BIESLU](-.+)?")
_OPENS, _CLOSES = "BSU", "ESLU"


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
