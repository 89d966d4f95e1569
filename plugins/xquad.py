"""Extractive question answering on files in SQuAD's format. Also an example of a task with several rows an example."""

import json
import re
import string
from collections import Counter
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch

from ablation_hooks import Metric, Task, UserError, register_task
from ablation_hooks.data.language_files import chosen_files, find_files
from ablation_hooks.data.text import open_text


class Question(NamedTuple):
    question: str
    context: str
    answers: tuple[str, ...]
    start: int
    """Of the first answer, in characters."""


class Window(NamedTuple):
    inputs: dict[str, list[int]]
    context: slice
    """The positions of the context's tokens."""
    offsets: list[tuple[int, int]]
    """Their characters."""


def words_of(answer: str) -> list[str]:
    """SQuAD ignores case, punctuation and English articles."""
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def overlap_f1(predicted: list[str], gold: list[str]) -> float:
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def read_questions(path: Path) -> dict[str, Question]:
    """By id."""
    try:
        with open_text(path) as file:
            articles = json.load(file)["data"]
        asked = [
            (each["context"], own) for article in articles for each in article["paragraphs"] for own in each["qas"]
        ]
        questions = {}
        for context, own in asked:
            answers = tuple(answer["text"] for answer in own["answers"])
            start = own["answers"][0]["answer_start"] if answers else 0
            if not answers or not answers[0].strip() or context[start : start + len(answers[0])] != answers[0]:
                raise UserError(f"{path}: question {own['id']} has no answer at its answer_start. Fix or remove it.")
            if own["id"] in questions:
                raise UserError(f"{path} has the id {own['id']} twice. Give each question its own.")
            questions[own["id"]] = Question(own["question"].strip(), context, answers, start)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not JSON on line {error.lineno}: {error.msg}. Give SQuAD's format.") from error
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not in SQuAD's format ({error!r}). It needs data, paragraphs and qas.") from error
    return questions


@register_task("xquad")
class QuestionAnswering(Task):
    """Extractive question answering, on XQuAD or any files in SQuAD's format: give --data."""

    window: Annotated[int, "tokens of a question and its context; a longer context takes several windows"] = 384
    overlap: Annotated[int, "tokens that neighbouring windows share"] = 128
    longest_answer: Annotated[int, "in tokens"] = 30

    metrics = (Metric("logprob", unit="nats"), Metric("exact_match", margin=0.01), Metric("f1", margin=0.01))

    def examples(self) -> dict[str, list[Question]]:
        if self.overlap < 0 or self.longest_answer < 1:
            raise UserError("--overlap must be 0 or more, and --longest-answer 1 or more.")
        settings = self.settings
        found = find_files(settings.data, [".json"], settings.split, settings.languages)
        by_id = {
            code: {key: question for path in paths for key, question in read_questions(path).items()}
            for code, paths in chosen_files(found, settings.languages).items()
        }
        first = next(iter(by_id.values()))
        self.parallel = all(own.keys() == first.keys() for own in by_id.values())
        # By id, so that a language that is added to a run later lines up too.
        self.questions = {code: [own[key] for key in sorted(own)] for code, own in by_id.items()}
        return self.questions

    def clusters(self, language: str) -> Any:
        return super().clusters(language) or [each.context for each in self.questions[language]]

    def encode(self, example: Question) -> list[dict[str, list[int]]]:
        return [window.inputs for window in self._windows(example)]

    def score(self, outputs: Any, batch: Any) -> dict[str, list[float]]:
        if not hasattr(outputs, "start_logits"):
            raise UserError(f"{type(self.model).__name__} marks no spans. Give a model for extractive questions.")
        logits = torch.stack([outputs.start_logits, outputs.end_logits], dim=1).cpu()
        results = [self._result(each, logits[rows]) for each, rows in zip(batch.examples, batch.rows, strict=True)]
        return {metric.name: [each[place] for each in results] for place, metric in enumerate(self.metrics)}

    def _result(self, example: Question, logits: torch.Tensor) -> tuple[float, float, float]:
        """`logits` are `[window, start or end, position]`."""
        windows = self._windows(example)
        parts = [own[:, window.context] for own, window in zip(logits, windows, strict=True)]
        best, answer = -torch.inf, ""
        for (starts, ends), window in zip(parts, windows, strict=True):
            allowed = torch.ones(len(starts), len(ends), dtype=torch.bool).triu().tril(self.longest_answer - 1)
            spans = (starts[:, None] + ends).where(allowed, -torch.inf)
            first, last = divmod(int(spans.argmax()), len(ends))
            if spans[first, last] > best:
                best, answer = spans[first, last], example.context[window.offsets[first][0] : window.offsets[last][1]]
        # One softmax over the context's tokens in all windows, where a token may stand twice.
        logprobs = torch.cat(parts, dim=1).double().log_softmax(dim=1)
        begins, stops = torch.tensor([offset for window in windows for offset in window.offsets]).T
        inside = (stops > example.start) & (begins < example.start + len(example.answers[0]))
        if not inside.any():
            raise UserError(f"The tokenizer drops all of the answer {example.answers[0]!r}. Remove that question.")
        is_first, is_last = inside & (begins == begins[inside].min()), inside & (stops == stops[inside].max())
        logprob = logprobs[0, is_first].logsumexp(dim=0) + logprobs[1, is_last].logsumexp(dim=0)
        predicted, gold = words_of(answer), [words_of(each) for each in example.answers]
        return float(logprob), float(predicted in gold), max(overlap_f1(predicted, each) for each in gold)

    @cached_property
    def _windows(self) -> Any:
        return lru_cache(maxsize=256)(self._split)

    def _split(self, example: Question) -> list[Window]:
        encoding = self.tokenizer(example.question, example.context, return_offsets_mapping=True, verbose=False)
        own = [place for place, text in enumerate(encoding.sequence_ids()) if text == 1]
        offsets, begin, end = encoding.pop("offset_mapping"), own[0], own[-1] + 1
        # A row that fills max_length would be reported as truncated.
        room = min(self.window, self.max_length - 1) - (len(offsets) - len(own))
        if room < 1:
            raise UserError(f"The question {example.question!r:.60} fills a whole window. Raise --window.")
        shared, windows = min(self.overlap, room // 2), []
        for start in range(begin, max(end - shared, begin + 1), room - shared):
            stop = min(start + room, end)
            inputs = {name: [*ids[:begin], *ids[start:stop], *ids[end:]] for name, ids in encoding.items()}
            windows.append(Window(inputs, slice(begin, begin + stop - start), offsets[start:stop]))
        return windows
