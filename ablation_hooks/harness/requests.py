"""The harness's requests as tokens."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from lm_eval.models.huggingface import HFLM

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
        self.max_length: int = min(max_length, self._harness.max_length)

    def requests(self, instances: Sequence[Any]) -> list[Request]:
        if not all(instance.args[0] for instance in instances):
            refuse_no_prefix(self._harness.prefix_token_id, "Give it one, or give the task a doc_to_text.")
        requests = []
        for context, continuation in self._harness.loglikelihood(instances, disable_tqdm=True):
            if not context or not 0 < len(continuation) <= self.max_length:
                can_raise = self.max_length < len(continuation) <= self._harness.max_length
                raise UserError(
                    f"Item {instances[0].doc_id} of {instances[0].task_name} has a choice of {len(continuation)} "
                    f"tokens after a context of {len(context)}; the harness needs 1 to {self.max_length} after at "
                    f"least 1. Fix the task's prompt{', or raise --max-length' * can_raise}."
                )
            inputs = context if self._harness.backend == "seq2seq" else (context + continuation)[:-1]
            if len(inputs) > self.max_length:
                warnings.warn(f"Some prompts lose their start: the limit is {self.max_length} tokens.", stacklevel=1)
            requests.append(Request(tuple(inputs[-self.max_length :]), tuple(continuation)))
        return requests
