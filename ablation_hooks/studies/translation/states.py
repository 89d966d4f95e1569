"""One pass of the frozen model, and all that the probes read from it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.errors import UserError
from ablation_hooks.modeling.sites import Place, places_of
from ablation_hooks.tasks.teacher_forcing import PairBatch

FULL, UNIFORM = "full", "uniform_alignment"
SKIPPED = {"no_self_attention": "dec", "no_cross_attention": "cross"}
_FINAL_NORMS = ("layer_norm", "final_layer_norm", "norm")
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


class FrozenModel:
    """The model's attention must be the eager kind: the others do not return their weights."""

    def __init__(self, model: Any) -> None:
        self.model, self._is_checked = model, False
        places = places_of(model)
        self._places = {
            stack: [place for layer, place in places.items() if layer.stack == stack]
            for stack in ("enc", "dec", "cross")
        }
        self.encoder_layers, self.decoder_layers = len(self._places["enc"]), len(self._places["dec"])
        self.cross_heads = [
            (number, head) for number, place in enumerate(self._places["cross"]) for head in place.heads
        ]
        if not self.cross_heads:
            raise UserError(f"{type(model).__name__} has no cross-attention of its own, so it cannot be probed.")
        self._encoder_norm, self.decoder_norm = (_final_norm(self._places[stack][0].owner) for stack in ("enc", "dec"))

    @torch.no_grad()
    def classifier(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that turn a normed state into the model's logits."""
        weight, config = self.model.get_output_embeddings().weight, self.model.config
        scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        return weight * scale, getattr(self.model, "final_logits_bias", weight.new_zeros(len(weight))).flatten()

    @torch.no_grad()
    def states(self, batch: PairBatch) -> States:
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
        self._check(decoder[self.decoder_layers, FULL][0], logits[0])
        for variant, stack in SKIPPED.items():
            for layer, place in enumerate(self._places[stack], start=1):
                args, kwargs, _ = calls[place.block]
                with self._skipping(place, stack):
                    decoder[layer, variant] = _first(place.block(*args, **kwargs))
        alignments = torch.cat([calls[module][2][-1] for module in crossing], dim=1).transpose(0, 1)
        return States(self._encoder_norm(torch.stack(outputs("enc"))), alignments, decoder, logits)

    def _check(self, top: Tensor, logits: Tensor) -> None:
        """Once, on one pair. The probes take for granted that a norm and a linear layer are all that follows."""
        if not self._is_checked:
            error = (F.linear(self.decoder_norm(top), *self.classifier()) - logits).abs().max()
            if error > max(1e-3, 8 * torch.finfo(logits.dtype).eps) * logits.abs().max():
                raise UserError(
                    f"The logits of {type(self.model).__name__} are no linear function of its last normed state, so "
                    "its layers cannot be probed. Sweep its heads with `ablate run --task translation`."
                )
        self._is_checked = True

    def _skipping(self, place: Place, stack: str) -> ExitStack:
        """The sub-layer hands its input straight on: past its projection's bias, and past its own norm."""
        handles = ExitStack()
        handles.enter_context(place.module.register_forward_hook(lambda _, args, output: torch.zeros_like(output)))
        if isinstance(self.decoder_norm, nn.Identity):
            norm = place.block.get_submodule(_NORMS_AFTER[stack])
            handles.enter_context(norm.register_forward_hook(lambda _, args, output: args[0]))
        return handles


def _final_norm(stack: nn.Module) -> nn.Module:
    """A pre-norm model ends each stack in one. A post-norm model has none, and ends each sub-layer in a norm."""
    return next((module for name, module in stack.named_children() if name in _FINAL_NORMS), nn.Identity())


def _attention(place: Place) -> nn.Module:
    return next(module for module in place.block.modules() if place.module in module.children())


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
