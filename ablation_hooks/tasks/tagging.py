"""A token classifier on tagged sentences. A word's tag is that of its first token."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForTokenClassification

from ablation_hooks.data.corpus import Corpus, Entry
from ablation_hooks.data.tagged import read_tagged
from ablation_hooks.data.text import folded
from ablation_hooks.engine.examples import Batch, Example, Tokenized
from ablation_hooks.engine.executor import Scores
from ablation_hooks.errors import UserError
from ablation_hooks.modeling.any_model import model_of
from ablation_hooks.modeling.kinds import head_kind
from ablation_hooks.modeling.loading import Loaded
from ablation_hooks.runs.metrics import MARGINS, Metric
from ablation_hooks.tasks.base import Model
from ablation_hooks.tasks.entities import entities, mark_entities
from ablation_hooks.tasks.windowed import WindowedTask, by_example

_TOKEN_CLASSIFIER = head_kind(["TOKEN_CLS"])
_LOGPROB = Metric("logprob", unit="nats per word", weight="tokens", summed=True)
_ACCURACY = Metric("accuracy", margin=MARGINS["accuracy"], weight="tokens")
_F1 = Metric("f1", margin=MARGINS["macro_f1"], weight="entities", weight_varies=True)


class _Words(NamedTuple):
    """Those of a window."""

    first: int
    """Its place in the sentence."""
    positions: Tensor
    gold: Tensor


class Tagging(WindowedTask):
    stored = ("logprob", "tokens", "accuracy", "f1", "entities", "matched_entities", "gold_entities", "line")
    suitable_model = "a token classifier, such as dslim/bert-base-NER"

    def read(self) -> Corpus:
        return read_tagged(self.settings.data, self.settings.split, list(self.settings.languages))

    def scored_content(self, entry: Entry) -> object:
        return [entry.content.words, list(entry.content.tags.values())]

    def loaded_model(self, model: Model, tokenizer: Any, device: torch.device) -> Loaded:
        loaded = model_of(model, tokenizer, device, AutoModelForTokenClassification)
        # A sequence classifier's weights fit a token classifier.
        saved = head_kind(loaded.model.config.architectures) if not isinstance(model, torch.nn.Module) else None
        if (kind := saved or head_kind([type(loaded.model).__name__])) != _TOKEN_CLASSIFIER:
            raise UserError(f"{loaded.name} is {kind or 'no token classifier'}. Give --model one that tags words.")
        return loaded

    def load(self, model: Model, tokenizer: Any, device: torch.device) -> None:
        super().load(model, tokenizer, device)
        config = self.model.config
        self._tags = list(self.settings.label_order) or [config.id2label[place] for place in range(config.num_labels)]
        self._numbers = {folded(tag): number for number, tag in enumerate(self._tags)}
        if not len(self._tags) == len(self._numbers) == config.num_labels:
            raise UserError(f"The model has {config.num_labels} outputs. Give --label-order a distinct tag for each.")
        self._gold = {code: self._gold_tags(own) for code, own in self.corpus.entries.items()}
        self._has_entities = mark_entities(self._tags)
        self.metrics = (_LOGPROB, _ACCURACY, *[_F1] * self._has_entities)
        # RoBERTa's words carry the space before them.
        self._space = " " * (self.token_ids(" a") != self.token_ids("a") and len(self.token_ids(" a")) == 1)

    def windows(self, entry: Entry, language: str, item: int) -> list[Tokenized]:
        """Whole words, in windows of like length."""
        # A word that the tokenizer drops still has a tag to predict.
        nothing = [self.tokenizer.unk_token_id or 0]
        words = [
            (ids or nothing)[: self.room] for ids in self.token_ids([self._space + w for w in entry.content.words])
        ]
        total = sum(map(len, words))
        enough, windows, first = total / -(-total // self.room), [], 0
        while first < len(words):
            ids: list[int] = []
            positions: list[int] = []
            for word in words[first : first + self.room]:
                if len(ids) >= enough or len(ids) + len(word) > self.room:
                    break
                positions.append(len(self.frame[0]) + len(ids))
                ids += word
            gold = torch.tensor(self._gold[language][item][first : first + len(positions)])
            windows.append(replace(self.framed(ids), note=_Words(first, torch.tensor(positions), gold)))
            first += len(positions)
        return windows

    def scores(self, outputs: Any, batch: Batch) -> Scores:
        """`_words` has each word's log-probabilities at the word's place in its sentence, and zeros elsewhere."""
        logprobs, rows, sums = outputs.logits.float().log_softmax(dim=2), [], []
        notes = [each.note for _, each in batch.sequences]
        for own, words in zip(logprobs, notes, strict=True):
            own = own[words.positions.to(own.device, non_blocking=True)]
            sums.append(own.gather(1, words.gold[:, None].to(own.device, non_blocking=True)).double().sum())
            rows.append(F.pad(own, (0, 0, words.first, 0)).flatten())
        tokens = torch.tensor([len(words.gold) for words in notes])
        parts = {"logprob": torch.stack(sums), "tokens": tokens, "_words": pad_sequence(rows, batch_first=True)}
        return Scores({name: by_example(values, batch) for name, values in parts.items()})

    def columns(self, examples: Sequence[Example], scores: Scores) -> pd.DataFrame:
        rows = []
        for example, best in zip(examples, self._by_word(scores).argmax(dim=2).tolist(), strict=True):
            gold = self._gold[example.language][example.item]
            row = {"accuracy": sum(map(int.__eq__, gold, best)) / len(gold), "line": example.value.line or 0}
            if self._has_entities:
                right, found = (entities([self._tags[tag] for tag in own]) for own in (gold, best[: len(gold)]))
                matched, both = len(right & found), len(right) + len(found)
                row |= {"f1": 2 * matched / max(both, 1), "entities": both}
                row |= {"matched_entities": matched, "gold_entities": len(right)}
            rows.append(row)
        return super().columns(examples, scores).join(pd.DataFrame(rows))

    def decision_gap(self, examples: Sequence[Example], scores: Scores) -> Tensor:
        words = self._by_word(scores)
        best, second = words.topk(2, dim=2).values.unbind(dim=2)
        return (best - second).where(words.any(dim=2), torch.inf).amin(dim=1)

    def rounding_bound(self, examples: Sequence[Example], scores: Scores, baseline: Scores, precision: str) -> Tensor:
        return super().rounding_bound(examples, Scores(own=scores["_words"]), Scores(own=baseline["_words"]), precision)

    def description(self) -> dict[str, Any]:
        return super().description() | {"label_order": self._tags}

    def warnings(self) -> Iterable[str | None]:
        yield from super().warnings()
        for code, sentences in self._gold.items() if self._has_entities else ():
            tagged = [[self._tags[tag] for tag in own] for own in sentences]
            openings = [tags[first] for tags in tagged for _, first, _ in entities(tags)]
            if absent := sorted({tag[2:] for tag in self._tags if tag != "O"} - {tag[2:] for tag in openings}):
                yield f"The model's type {' and '.join(absent)} is not in the data, so predicting it counts as wrong."
            if sum(tag[0] == "I" for tag in openings) > len(openings) / 2 and any(tag[0] == "B" for tag in self._tags):
                yield (
                    f"Most entities in {code} begin with I-, as in IOB1. If the model begins them with B-, its "
                    "accuracy and log-probability are too low; F1 is right either way."
                )

    def _by_word(self, scores: Scores) -> Tensor:
        return scores["_words"].unflatten(1, (-1, len(self._tags)))

    def _gold_tags(self, entries: Sequence[Entry]) -> list[list[int]]:
        """From the column that has the most of the model's tags."""

        def numbers(entry: Entry, column: str) -> list[int]:
            tags = entry.content.tags.get(column, [None] * len(entry.content.words))
            return [self._numbers.get(folded(tag), -1) if isinstance(tag, str) else -1 for tag in tags]

        def fit(column: str) -> tuple[int, int]:
            found = [number for entry in entries for number in numbers(entry, column) if number >= 0]
            # A column of nothing but O fits every tagger.
            return len(found) * (len(set(found)) > 1), len(found)

        column = max(entries[0].content.tags, key=fit)
        gold = [numbers(entry, column) for entry in entries]
        for entry, own in zip(entries, gold, strict=True):
            if -1 in own:
                raise self._unknown_tag(entry, column, own.index(-1))
        return gold

    def _unknown_tag(self, entry: Entry, column: str, word: int) -> UserError:
        tag = entry.content.tags[column][word] if column in entry.content.tags else None
        place = replace(entry, line=entry.content.lines[word]).place if entry.content.lines else entry.place
        if str(tag).lstrip("-").isdecimal():
            return UserError(
                f"{place}: a tag is the number {tag}, and the file does not name it. The model may number its tags "
                "otherwise. Write their names, or save the data set as Parquet with its ClassLabel."
            )
        is_unnamed = self._tags[0] == "LABEL_0"
        cure = "Name its outputs with --label-order" if is_unnamed else "Correct it, or give a model that has it"
        return UserError(
            f"{place}: the tag {tag!r} ({column}) is none of the model's: {', '.join(self._tags)}. {cure}."
        )
