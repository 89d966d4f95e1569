"""A test sentence as the model gets it, with all the words to score in its gap."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from ablation_hooks.digests import seed_of
from ablation_hooks.errors import UserError
from ablation_hooks.studies.language_id.cloze import Clozes
from ablation_hooks.studies.language_id.settings import LanguageIdSettings
from ablation_hooks.studies.language_id.subwords import Ids, Subwords

# Words of one length share a forward pass, so more of them cost nothing and take out the luck of one draw.
DRAWS = 10


@dataclass(frozen=True)
class Trial:
    """Stored pieces are named by its `repr`, so its name and fields belong to the stored format."""

    template: int
    """Its language's place in the pair."""
    item: int
    cluster: int
    """The same for a language's sentences that hide the same word."""
    left: Ids
    right: Ids
    words: dict[str, list[Ids]]
    """By the names in `scores.WORDS`. Those of a kind have one length; there are none if no word has that length."""
    seed: int
    guests: dict[int, Ids] = field(default_factory=dict)
    """Other sentences' translations to score here too, by their `item`. They are as long as this one's."""


class Pool:
    """Words to draw from, by their number of subwords."""

    def __init__(self, words: Iterable[Ids]) -> None:
        self._by_length: dict[int, list[Ids]] = defaultdict(list)
        for word in words:
            self._by_length[len(word)].append(word)

    def draw(self, length: int, avoid: Sequence[Ids], rng: np.random.Generator) -> list[Ids]:
        words = self._by_length[length]
        if all(word in avoid for word in words):
            return []
        drawn: list[Ids] = []
        while len(drawn) < DRAWS:
            drawn += [words[index] for index in rng.integers(len(words), size=DRAWS) if words[index] not in avoid]
        return drawn[:DRAWS]


def pools_of(words: Mapping[str, Sequence[str]], languages: Sequence[str], subwords: Subwords) -> list[Pool]:
    """Of the first language, the second, and all others together."""
    others = [word for code, own in words.items() if code not in languages for word in own]
    lists = [*(words.get(code, []) for code in languages), others]
    return [Pool(filter(subwords.knows, subwords.of_words(own).values())) for own in lists]


def trials_of(
    clozes: Clozes, template: int, pools: Sequence[Pool], subwords: Subwords, settings: LanguageIdSettings
) -> tuple[list[Trial], dict[str, Any]]:
    """In a seeded order, of which `--limit` takes the start; and an account of the sentences."""
    code, room = settings.languages[template], subwords.room(settings.max_length)
    pieces = subwords.of_words(word for cloze in clozes.usable for word in (cloze.original, cloze.translation))
    usable, left_out = [], Counter(clozes.left_out)
    for cloze in clozes.usable:
        original, translation = pieces[cloze.original], pieces[cloze.translation]
        if not subwords.knows(original) or not subwords.knows(translation):
            left_out["the tokenizer does not know the word or its translation"] += 1
        elif original == translation or cloze.original.casefold() == cloze.translation.casefold():
            left_out["the word is its own translation"] += 1
        elif max(len(original), len(translation)) >= room:
            left_out["the word or its translation fills --max-length"] += 1
        else:
            usable.append(cloze)
    if not usable:
        reasons = "; ".join(left_out) or "there is none"
        raise UserError(
            f"No test sentence in {code} can be used: {reasons}. Check the data, and the model's languages."
        )

    meanings = defaultdict(list)
    for cloze in usable:
        meanings[cloze.original.casefold()].append(pieces[cloze.translation])
    clusters = {word: number for number, word in enumerate(meanings)}
    chosen = sorted(usable, key=lambda cloze: seed_of(settings.seed, "order", code, cloze.item))[: settings.limit]
    lefts, rights = (subwords.of_texts([getattr(cloze, side) for cloze in chosen]) for side in ("left", "right"))
    trials, shortened = [], 0
    for cloze, left, right in zip(chosen, lefts, rights, strict=True):
        seed = seed_of(settings.seed, "trial", code, cloze.item)
        rng, original, translation = np.random.default_rng(seed), pieces[cloze.original], pieces[cloze.translation]
        avoid = list({original, *meanings[cloze.original.casefold()]})
        words = {
            "original": [original],
            "translation": [translation],
            "random_template": pools[template].draw(len(original), avoid, rng),
            "random_other": pools[1 - template].draw(len(translation), avoid, rng),
            "third": pools[2].draw(len(translation), avoid, rng),
        }
        context = room - max(len(original), len(translation))
        shortened += len(left) + len(right) > context
        left, right = _around_the_gap(left, right, context)
        left, right = subwords.opening + left, right + subwords.closing
        trials.append(Trial(template, cloze.item, clusters[cloze.original.casefold()], left, right, words, seed))
    _invite_guests(trials)
    total = len(usable) + left_out.total()
    return trials, {"source": clozes.source, "sentences": total, "left_out": dict(left_out), "shortened": shortened}


def _invite_guests(trials: Sequence[Trial]) -> None:
    """Each translation visits up to DRAWS sentences in which it is neither the answer nor a synonym of it."""
    by_length = defaultdict(list)
    meanings: dict[int, set[Ids]] = defaultdict(set)
    for trial in trials:
        by_length[len(trial.words["translation"][0])].append(trial)
        meanings[trial.cluster].update(trial.words["original"], trial.words["translation"])
    for trial in trials:
        (word,) = trial.words["translation"]
        peers = by_length[len(word)]
        order = np.random.default_rng([trial.seed, 2]).permutation(len(peers))
        for host in islice((peers[index] for index in order if word not in meanings[peers[index].cluster]), DRAWS):
            host.guests[trial.item] = word


def _around_the_gap(left: Ids, right: Ids, room: int) -> tuple[Ids, Ids]:
    before = min(len(left), max(room // 2, room - len(right)))
    return left[len(left) - before :], right[: room - before]
