"""What the classifiers see: the state of each word's first subword, in sentences masked as in pretraining."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from transformers import PreTrainedModel

from ablation_hooks.engine.replay import LayerCache, replacing_forward
from ablation_hooks.errors import UserError
from ablation_hooks.runs.store import Arrays
from ablation_hooks.studies.language_id.corpus import NEITHER, Sentence
from ablation_hooks.studies.language_id.push import blocks_of
from ablation_hooks.studies.language_id.subwords import Ids, Subwords
from ablation_hooks.studies.masked_lm import batches

MASKED_SHARE = 0.15


@dataclass(frozen=True)
class Passage:
    """A sentence as the model gets it, and the positions and labels of the words that were drawn.

    Stored pieces are named by its `repr`, so its name and fields belong to the stored format.
    """

    ids: Ids
    positions: list[int]
    labels: list[int]


@dataclass(frozen=True)
class WordSample:
    passages: list[Passage]
    """The longest first, so that neighbours make a batch with little padding."""
    counts: dict[str, int]
    """`sentences` and their `words`, of which the classifiers have the `used` ones; and why not the others."""


def sample_words(
    sentences: Sequence[Sentence], subwords: Subwords, max_length: int, limit: int | None, rng: np.random.Generator
) -> WordSample:
    """As many words of one language as of the other."""
    sentences = [sentences[index] for index in rng.permutation(len(sentences))[:limit]]
    pieces = subwords.of_words(word for sentence in sentences for word, _ in sentence)
    counts = dict.fromkeys(("neither", "cut"), 0)
    room, start = subwords.room(max_length), len(subwords.opening)
    sequences: list[Ids] = []
    words: list[tuple[int, int, int]] = []
    for number, sentence in enumerate(sentences):
        ids: list[int] = []
        for word, label in sentence:
            if label == NEITHER or not pieces[word]:
                counts["neither"] += 1
            elif len(ids) >= room:
                counts["cut"] += 1
            else:
                words.append((number, start + len(ids), label))
            ids += pieces[word]
        masked = [subwords.mask if rng.random() < MASKED_SHARE else token for token in ids[:room]]
        sequences.append((*subwords.opening, *masked, *subwords.closing))

    by_language = [[word for word in words if word[2] == label] for label in (0, 1)]
    size = min(map(len, by_language))
    if not size:
        raise UserError("The sample of sentences has words of one language only. Raise --train-limit or --max-length.")
    passages = [Passage(sequence, [], []) for sequence in sequences]
    for own in by_language:
        for index in rng.permutation(len(own))[:size]:
            number, position, label = own[index]
            passages[number].positions.append(position)
            passages[number].labels.append(label)
    counts |= {"surplus": len(words) - 2 * size, "used": 2 * size}
    return WordSample(
        sorted((passage for passage in passages if passage.positions), key=lambda passage: -len(passage.ids)),
        {"sentences": len(sentences), "words": sum(map(len, sentences)), **counts},
    )


def collect_states(model: PreTrainedModel, passages: Sequence[Passage], layer: int) -> Arrays:
    """`states` is `[word, width]`, in the order of the passages and their positions."""
    states: dict[int, np.ndarray] = {}
    blocks = blocks_of(model)
    cache = LayerCache([blocks[layer]])
    skipped = dict.fromkeys(blocks[layer + 1 :], lambda *_, **__: cache.outputs[0])
    for places, batch in batches(model, [passage.ids for passage in passages]):
        with cache.recording(), replacing_forward(skipped):
            model.base_model(**batch)
        (output,) = cache.outputs
        hidden = output[0] if isinstance(output, tuple | list) else output
        for place, state in zip(places, hidden.cpu().numpy(), strict=True):
            states[place] = state[passages[place].positions]
    return {"states": np.concatenate([states[place] for place in range(len(passages))])}


def unigrams(sentences: Sequence[Sentence], subwords: Subwords, size: int) -> np.ndarray:
    """`[language, token]`: each token's share among the subwords of that language's words."""
    pieces = subwords.of_words(word for sentence in sentences for word, _ in sentence)
    tokens: list[list[int]] = [[], []]
    for sentence in sentences:
        for word, label in sentence:
            if label != NEITHER and subwords.knows(pieces[word]):
                tokens[label] += pieces[word]
    if not all(tokens):
        raise UserError("The tokenizer knows no word of one of the two languages. Give --model a multilingual model.")
    return np.array([np.bincount(own, minlength=size) / len(own) for own in tokens])
