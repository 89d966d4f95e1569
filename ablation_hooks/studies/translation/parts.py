"""The text to train on, and the text that is held out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ablation_hooks.data.bitext import Bitext, read_bitext
from ablation_hooks.digests import seed_of
from ablation_hooks.engine.plan import shuffled
from ablation_hooks.errors import UserError
from ablation_hooks.studies.translation.options import PairOptions

_TEST_SHARE, _MOST_TESTED = 0.2, 3_000


class Parts(NamedTuple):
    training: Bitext
    test: Bitext
    notes: list[str]


def read_parts(options: PairOptions) -> Parts:
    training, notes = _sample(options.source, options.target, options)
    if not options.test_source or not options.test_target:
        return Parts(*held_out(training, _TEST_SHARE, _MOST_TESTED, options.seed, "test"), notes)
    test, more = _sample(options.test_source, options.test_target, options)
    known = set(zip(training.sources, training.targets, strict=True))
    if seen := sum(pair in known for pair in zip(test.sources, test.targets, strict=True)):
        more.append(
            f"{seen:,} of the {len(test):,} test pairs are also in the training text, so scores are optimistic."
        )
    return Parts(training, test, [*notes, *more])


def held_out(pairs: Bitext, share: float, most: int, *seed: object) -> tuple[Bitext, Bitext]:
    """The rest, and the part that is held out. Pairs with one source stay together."""
    keys = np.array([seed_of(*seed, source) for source in pairs.sources])
    distinct = np.unique(keys)
    if len(distinct) < 2:
        raise UserError("There are too few different sentences to hold some out. Give more, or a larger --limit.")
    held = keys < distinct[min(max(1, round(share * len(distinct))), most)]
    return pairs.take(np.flatnonzero(~held)), pairs.take(np.flatnonzero(held))


def _sample(source: str, target: str, options: PairOptions) -> tuple[Bitext, list[str]]:
    pairs, notes = read_bitext(Path(source).expanduser(), Path(target).expanduser())
    if options.limit is not None:
        pairs = pairs.take(np.sort(shuffled(pairs.lines, options.seed)[: options.limit]))
    return pairs, notes
