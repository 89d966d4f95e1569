"""A language model on the harness's `generate_until` tasks. The text is scored at once, and never stored."""

import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch

from ablation_hooks.digests import seed_of
from ablation_hooks.engine.examples import Example, Tokenized
from ablation_hooks.engine.executor import Ablating, Scores
from ablation_hooks.errors import UserError
from ablation_hooks.harness.documents import Document
from ablation_hooks.harness.metrics import measured
from ablation_hooks.hooks.calling import seeded
from ablation_hooks.runtime.devices import device_of
from ablation_hooks.tasks.base import Model
from ablation_hooks.tasks.harness import HarnessTask
from ablation_hooks.tasks.tokenizing import decoder_inputs

_MANY_CONDITIONS = 100


class Generation(HarnessTask):
    """An example's sequences are its prompts."""

    generates = True

    def load(self, model: Model, tokenizer: Any, device: torch.device) -> None:
        if not self.is_hook_positionwise:
            raise UserError(
                f"The hook {self.settings.hook!r} is not positionwise, and generation would show it one new token at a "
                "time. Use zero or mean; or if each position is all that it needs, register it with positionwise=True."
            )
        super().load(model, tokenizer, device)

    def encoded(self, language: str, items: Sequence[int]) -> list[Example]:
        documents = {item: self._documents[language][item] for item in items}
        return [
            Example(language, item, [self._prompt(own, instance) for instance in own.instances], own)
            for item, own in documents.items()
        ]

    def generated(self, example: Example, ablating: Ablating) -> Scores:
        def text(instance: Any, prompt: Tokenized, repeat: int) -> str:
            # The same draws under every condition, so that only the ablation differs.
            seed = seed_of(self.settings.seed, example.language, example.item, instance.idx, repeat)
            with seeded(seed, device_of(self.model)), ablating(prompt):
                return self._reader.generate(instance)

        responses = [
            [text(instance, prompt, repeat) for repeat in range(instance.repeats)]
            if _samples(instance)
            else [text(instance, prompt, 0)] * instance.repeats
            for instance, prompt in zip(example.value.instances, example.sequences, strict=True)
        ]
        values = measured(example.value, responses, self._columns)
        return Scores({name: torch.tensor([value], dtype=torch.float64) for name, value in values.items()})

    def cost(self, scores: int, conditions: int) -> str:
        (example,) = self.encoded(next(iter(self.samples)), [0])
        most, start = max(map(self._reader.most_new_tokens, example.value.instances)), time.perf_counter()
        self.generated(example, lambda _: nullcontext())
        seconds = time.perf_counter() - start
        return (
            f"Each score is a generation of up to {most:,} tokens. One took {seconds:.2g} s, so {scores:,} take about "
            f"{timedelta(seconds=round(seconds * scores))} on one process, or longer if an ablated model does not stop."
        ) + " --grid layer or --heads would cost far less." * (conditions > _MANY_CONDITIONS)

    def warnings(self) -> Iterable[str | None]:
        yield from super().warnings()
        if sampling := [task.config.task for task in self._tasks if _samples(task.instances[0])]:
            yield f"{sampling[0]} samples its answers. They are seeded by item, so they are not the harness's draws."

    def _prompt(self, document: Document, instance: Any) -> Tokenized:
        inputs = {"input_ids": (ids := self._reader.prompt(instance))}
        if self.model.config.is_encoder_decoder:
            # A hook's `prepare` step needs a text in the decoder, so it gets the reference.
            target = document.task.doc_to_target(document.fields)
            text = str(target[0] if isinstance(target, list) and target else target)
            labels = self.tokenizer(text, truncation=True, max_length=self._reader.max_length)["input_ids"]
            inputs["decoder_input_ids"] = decoder_inputs(self.model, torch.tensor(labels, dtype=torch.long))
        return Tokenized(inputs, -torch.isin(ids, self._special).long())


def _samples(instance: Any) -> bool:
    options = instance.args[1]
    return bool(options.get("do_sample", float(options.get("temperature") or 0) > 0))
