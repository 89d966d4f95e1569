"""The model type `ablated`: the harness's `hf`, with heads ablated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lm_eval.models.huggingface import HFLM
from torch import Tensor

from ablation_hooks.digests import digest, tensor_digest
from ablation_hooks.errors import UserError
from ablation_hooks.harness.arguments import Ablation, chosen_hook, refuse_stray
from ablation_hooks.modeling.causal_checks import refuse_bidirectional
from ablation_hooks.modeling.generators import refuse_encoder, refuse_no_prefix
from ablation_hooks.modeling.guards import advice
from ablation_hooks.modeling.kinds import head_kind
from ablation_hooks.modeling.sites import unwrapped

_NAME_A_PREFIX = "Name one with prefix_token_id=N in --model_args."


class AblatedLM(HFLM):
    """Every other argument is `hf`'s. The hooks are on the model only while it serves a request."""

    def __init__(
        self,
        pretrained: Any = None,
        *,
        heads: str | Sequence[str] | None = None,
        hook: str = "zero",
        plugins: str | None = None,
        **arguments: Any,
    ) -> None:
        refuse_stray(arguments)
        if pretrained is None:
            raise UserError("Name the model, as in --model_args pretrained=gpt2,heads=L3H10.")
        if arguments.get("tp_plan"):
            raise UserError("With tp_plan, each process holds only some of a layer's heads. Use parallelize=True.")
        chosen = chosen_hook(hook, plugins)
        try:
            super().__init__(pretrained, **arguments)
        except OSError as error:
            raise advice(str(pretrained), str(pretrained), Path(str(pretrained)).is_dir(), error) from error
        refuse_bidirectional(unwrapped(self.model))
        self._ablation = Ablation.of(self.model, heads, chosen)
        self.batch_size_per_gpu: int | str = self._ablation.batch_size(self.batch_size_per_gpu)

    def loglikelihood(self, requests: list[Any], *args: Any, **kwargs: Any) -> list[tuple[float, bool]]:
        if not all(request.args[0] for request in requests):
            refuse_no_prefix(self.prefix_token_id, _NAME_A_PREFIX)
        return super().loglikelihood(requests, *args, **kwargs)

    def loglikelihood_rolling(self, *args: Any, **kwargs: Any) -> list[float]:
        refuse_no_prefix(self.prefix_token_id, _NAME_A_PREFIX)
        return super().loglikelihood_rolling(*args, **kwargs)

    def get_model_info(self) -> dict[str, Any]:
        return super().get_model_info() | {"ablation": self._ablation.record()}

    def set_cache_hook(self, cache_hook: Any) -> None:
        # A few numbers of each matrix tell checkpoints apart, without reading a large model whole.
        glimpses = [tensor_digest(each.flatten()[:: each.numel() // 61 + 1]) for each in self._stored_weights()]
        reading = self.tokenizer_name, self.add_bos_token, self.prefix_token_id, self.max_length
        arithmetic = self.model.dtype, self.mixed_precision_dtype, self.softmax_dtype
        self._ablation.keep_apart(cache_hook, self.model.name_or_path, digest(glimpses), reading, arithmetic)
        super().set_cache_hook(cache_hook)

    def _stored_weights(self) -> list[Tensor]:
        return [weight for weight in self.model.parameters() if not weight.is_meta]

    def _get_backend(self, config: Any, *args: Any, **kwargs: Any) -> None:
        # The first step that sees the config, before any weights are read.
        cure = "For a classifier, use --model ablated-classifier --tasks xnli_classifier."
        refuse_encoder(config, cure)
        if kind := head_kind(config.architectures):
            raise UserError(f"This model is {kind}, not a language model. {cure}")
        super()._get_backend(config, *args, **kwargs)

    def _model_call(self, *args: Any, **kwargs: Any) -> Tensor:
        with self._ablation.on(self.model):
            return super()._model_call(*args, **kwargs)

    def _model_generate(self, *args: Any, **kwargs: Any) -> Tensor:
        with self._ablation.on(self.model):
            return super()._model_generate(*args, **kwargs)
