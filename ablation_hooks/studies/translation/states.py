"""One pass of the frozen model, and all that the probes read from it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ablation_hooks.modeling.sites import Place, places_of
from ablation_hooks.modeling.translation_families import FAMILIES
from ablation_hooks.tasks.teacher_forcing import Batch

FULL, UNIFORM = "full", "uniform_alignment"
SKIPPED = {"no_self_attention": "dec", "no_cross_attention": "cross"}
_NORMS_AFTER = {"dec": "self_attn_layer_norm", "cross": "encoder_attn_layer_norm"}


@dataclass(frozen=True)
class States:
    encoder: Tensor
    """`[layer, pair, source position, width]`, from the embeddings up, each after the encoder's final norm."""
    alignments: Tensor
    """`[head, pair, target position, source position]`: all cross-attention, layer by layer."""
    decoder: dict[tuple[int, str], Tensor]
    """By layer and variant, `[pair, target position, width]`. Layer 0 is the embeddings."""
    logits: Tensor


class Frozen:
    """The model's attention must be the eager kind: the others do not return their weights."""

    def __init__(self, model: Any) -> None:
        self.model, self._family = model, FAMILIES[model.config.model_type]
        places = places_of(model)
        self._places = {
            stack: [place for layer, place in places.items() if layer.stack == stack]
            for stack in ("enc", "dec", "cross")
        }
        self.encoder_layers, self.decoder_layers = len(self._places["enc"]), len(self._places["dec"])
        self.cross_heads = [
            (number, head) for number, place in enumerate(self._places["cross"]) for head in place.heads
        ]
        name = self._family.final_norm
        self._encoder_norm, self.decoder_norm = (
            stack.get_submodule(name) if name else nn.Identity() for stack in (model.get_encoder(), model.get_decoder())
        )

    @torch.no_grad()
    def classifier(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that turn a normed state into the model's logits."""
        weight, config = self.model.get_output_embeddings().weight, self.model.config
        scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        return weight * scale, getattr(self.model, "final_logits_bias", weight.new_zeros(len(weight))).flatten()

    @torch.no_grad()
    def states(self, batch: Batch) -> States:
        calls: dict[nn.Module, tuple[Any, Any, Any]] = {}

        def keep(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
            calls[module] = args, kwargs, output

        def outputs(stack: str) -> list[Tensor]:
            blocks = [place.block for place in self._places[stack]]
            return [calls[blocks[0]][0][0], *(_first(calls[block][2]) for block in blocks)]

        crossing = [_attention(place) for place in self._places["cross"]]
        with ExitStack() as handles:
            for module in [*(place.block for stack in ("enc", "dec") for place in self._places[stack]), *crossing]:
                handles.enter_context(module.register_forward_hook(keep, with_kwargs=True))
            logits = self.model(**batch.inputs, use_cache=False).logits
        decoder = {(layer, FULL): state for layer, state in enumerate(outputs("dec"))}
        for variant, stack in SKIPPED.items():
            for layer, place in enumerate(self._places[stack], start=1):
                args, kwargs, _ = calls[place.block]
                with self._skipping(place, stack):
                    decoder[layer, variant] = _first(place.block(*args, **kwargs))
        alignments = torch.cat([calls[module][2][-1] for module in crossing], dim=1).transpose(0, 1)
        return States(self._encoder_norm(torch.stack(outputs("enc"))), alignments, decoder, logits)

    def _skipping(self, place: Place, stack: str) -> ExitStack:
        """The sub-layer hands its input straight on: past its projection's bias, and past its own norm."""
        handles = ExitStack()
        handles.enter_context(place.module.register_forward_hook(lambda _, args, output: torch.zeros_like(output)))
        if self._family.post_norm:
            norm = place.block.get_submodule(_NORMS_AFTER[stack])
            handles.enter_context(norm.register_forward_hook(lambda _, args, output: args[0]))
        return handles


def _attention(place: Place) -> nn.Module:
    return next(module for module in place.block.modules() if place.module in module.children())


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
