"""The one exception for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches

_HEAD, _TAIL = 300, 150


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the cure."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one."""
    options = list(choices)
    nearest = get_close_matches(str(name), options, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(options)}.")


def one_line(error: BaseException) -> str:
    """Another library's error on one line. A long one loses its middle, since the cause may come first or last."""
    text = " ".join(str(error).split())
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD].rpartition(' ')[0] or text[:_HEAD]} ... {text[-_TAIL:].partition(' ')[2]}"
    return text or type(error).__name__
