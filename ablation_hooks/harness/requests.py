"""The harness's requests as tokens, and its answer to one that asks for text."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from torch import Tensor

from ablation_hooks.errors import UserError
from ablation_hooks.harness.selection import quietly
from ablation_hooks.modeling.generators import refuse_no_prefix
from ablation_hooks.modeling.sites import evaluating


class Request(NamedTuple):
    """`targets` are scored at the last positions of `inputs`; in an encoder-decoder, by the decoder."""

    inputs: tuple[int, ...]
    targets: tuple[int, ...]


class _Tokenizing(HFLM):
    def _loglikelihood_tokens(self, requests: Any, **_: Any) -> Any:
        return [(context, continuation) for _, context, continuation in requests]


class Reader:
    """Has the harness tokenize, since its rules for spaces, empty contexts and the first token decide the scores."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        # It would put the model in eval mode, and give the tokenizer a padding token.
        with quietly(), evaluating(model):
            self._harness = _Tokenizing(model, tokenizer=copy.deepcopy(tokenizer))
        self._most: int = self._harness.max_length
        self._harness._max_length = self.max_length = min(max_length, self._most)

    def chat_template(self) -> Callable[..., str]:
        if not self._harness.tokenizer.chat_template:
            raise UserError(
                "The tokenizer has no chat template. Leave out --apply-chat-template, or take a chat model."
            )
        return self._harness.apply_chat_template

    def requests(self, instances: Sequence[Any]) -> list[Request]:
        if not all(instance.args[0] for instance in instances):
            refuse_no_prefix(self._harness.prefix_token_id, "Give it one, or give the task a doc_to_text.")
        requests = []
        for context, continuation in self._harness.loglikelihood(instances, disable_tqdm=True):
            if not context or not 0 < len(continuation) <= self.max_length:
                can_raise = self.max_length < len(continuation) <= self._most
                raise UserError(
                    f"Item {instances[0].doc_id} of {instances[0].task_name} has a continuation of {len(continuation)} "
                    f"tokens after a context of {len(context)}; the harness needs 1 to {self.max_length} after at "
                    f"least 1. Fix the task's prompt{', or raise --max-length' * can_raise}."
                )
            requests.append(self._request(context, continuation))
        return requests

    def windows(self, text: str) -> list[Request]:
        """They score each of its tokens once."""
        refuse_no_prefix(prefix := self._harness.prefix_token_id, "Give it one.")
        windows = get_rolling_token_windows(self._harness.tok_encode(text), prefix, self.max_length, context_len=1)
        return [self._request(*make_disjoint_window(window)) for window in windows]

    def most_new_tokens(self, instance: Any) -> int:
        return normalize_gen_kwargs(instance.args[1], self._harness.max_gen_toks)["max_gen_toks"]

    def prompt(self, instance: Any) -> Tensor:
        """The tokens that `generate` begins with."""
        new = self.most_new_tokens(instance) * (self._harness.backend == "causal")
        ids = self._harness.tok_batch_encode([instance.args[0]])[0][0]
        if new >= self.max_length or not len(ids):
            raise UserError(
                f"Item {instance.doc_id} of {instance.task_name} has a prompt of {len(ids)} tokens and asks for {new} "
                f"more, and the limit is {self.max_length}. Raise --max-length, or fix the task's YAML."
            )
        self._warn_if_cut(len(ids) + new)
        return ids[new - self.max_length :]

    def generate(self, instance: Any) -> str:
        return self._harness.generate_until([instance], disable_tqdm=True)[0]

    def _request(self, context: list[int], continuation: list[int]) -> Request:
        inputs = context if self._harness.backend == "seq2seq" else (context + continuation)[:-1]
        self._warn_if_cut(len(inputs))
        return Request(tuple(inputs[-self.max_length :]), tuple(continuation))

    def _warn_if_cut(self, tokens: int) -> None:
        if tokens > self.max_length:
            warnings.warn(f"Some prompts lose their start: the limit is {self.max_length} tokens.", stacklevel=1)
