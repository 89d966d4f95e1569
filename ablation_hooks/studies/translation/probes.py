"""All probes of one model: a matrix for each, and for each encoder layer a mix of the cross-attention heads."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ablation_hooks.engine.linear import Matmul, bf16_product
from ablation_hooks.runtime.devices import token_budget
from ablation_hooks.studies.translation.states import FULL, SKIPPED, UNIFORM, FrozenModel, States
from ablation_hooks.studies.translation.updates import SMOOTHING
from ablation_hooks.tasks.teacher_forcing import PairBatch

_MIX_DROPOUT = 0.1


class Probe(NamedTuple):
    side: str
    layer: int
    variant: str


class Probes:
    """Each matrix starts as the identity, so that the top decoder probe starts as the model itself."""

    def __init__(self, frozen: FrozenModel, precision: str, seed: int) -> None:
        self._frozen, self._precision = frozen, precision
        encoder, decoder = range(frozen.encoder_layers + 1), range(frozen.decoder_layers + 1)
        self.names = [Probe("encoder", layer, variant) for variant in (FULL, UNIFORM) for layer in encoder]
        self.names += [Probe("decoder", layer, FULL) for layer in decoder]
        self.names += [Probe("decoder", layer, variant) for variant in SKIPPED for layer in decoder[1:]]
        weight, bias = frozen.classifier()
        self._identity = torch.eye(weight.shape[1], device=weight.device)
        self.matrices = nn.Parameter(self._identity.repeat(len(self.names), 1, 1))
        heads, random = len(frozen.cross_heads), torch.Generator().manual_seed(seed)
        start = (2 * torch.rand(len(encoder), heads, generator=random) - 1) * heads**-0.5
        self.mixes = nn.Parameter(start.to(weight.device))
        self._classifier = _Classifier(weight, bias, precision)

    def backward(self, batch: PairBatch, states: States) -> tuple[Tensor, Tensor]:
        """The probes share no parameter, so one sum of losses trains each as if it were alone. Returns their mean."""
        inputs, labels = self.inputs(batch, states, F.dropout(self.mixes, _MIX_DROPOUT)), batch.labels[batch.scored]
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self._precision == "bf16"):
            moved = inputs @ (self.matrices - self._identity).mT
        outputs = inputs + moved
        losses, gradients = zip(*(self._classifier.gradient(each, labels) for each in outputs.detach()), strict=True)
        outputs.backward(torch.stack(gradients))
        return torch.stack(losses).mean(), batch.scored.sum()

    @torch.no_grad()
    def right(self, batch: PairBatch, states: States, strengths: Tensor) -> Tensor:
        """`[probe, token]`, in fp32. Each matrix goes `strengths` of the way from the identity to its own."""
        matrices = self._identity.lerp(self.matrices, strengths.to(self._identity)[:, None, None])
        outputs = self.inputs(batch, states, self.mixes) @ matrices.mT
        return torch.stack([self._classifier.right(each, batch.labels[batch.scored]) for each in outputs])

    def inputs(self, batch: PairBatch, states: States, mixes: Tensor) -> Tensor:
        """`[probe, token, width]`: what each matrix is applied to."""
        mixed = torch.einsum("lh,hpts->lpts", mixes.softmax(dim=1), states.alignments)
        present = batch.inputs["attention_mask"].to(mixed)
        uniform = (present / present.sum(dim=1, keepdim=True))[:, None] @ states.encoder
        decoder = [states.decoder[layer, variant] for side, layer, variant in self.names if side == "decoder"]
        parts = [mixed @ states.encoder, uniform.expand(-1, -1, mixed.shape[2], -1), torch.stack(decoder)]
        return torch.cat([self._frozen.decoder_norm(part[:, batch.scored]) for part in parts])


class _Classifier:
    """The model's frozen output layer, where nearly all the time goes."""

    def __init__(self, weight: Tensor, bias: Tensor, precision: str) -> None:
        # What all logits share changes no probability, and would only use up bf16's digits.
        self._weight, self._bias = weight - weight.mean(dim=0), bias - bias.mean()
        self._rows = token_budget(weight.device) // 4
        self._exact = Matmul(self._weight, self._bias).exact
        product = bf16_product if precision == "bf16" else _product
        self._forward, self._backward = product(self._weight), product(self._weight.T)
        self._dtype, self._has_bias = torch.bfloat16 if precision == "bf16" else torch.float32, bool(bias.any())

    def right(self, states: Tensor, labels: Tensor) -> Tensor:
        """Whether each label beats every other token. On a CPU, `argmax` takes several times as long as `amax`."""
        parts = []
        for rows, gold in zip(states.split(self._rows), labels[:, None].split(self._rows), strict=True):
            logits = self._exact(rows)
            own = logits.gather(1, gold)[:, 0]
            parts.append(own > logits.scatter_(1, gold, -torch.inf).amax(dim=1))
        return torch.cat(parts)

    def gradient(self, states: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy, and the gradient of its label-smoothed form, with one softmax and no graph."""
        chances, expected = [], []
        for rows, gold in zip(states.split(self._rows), labels.split(self._rows), strict=True):
            logits = self._forward(rows.to(self._dtype))
            probabilities = (logits.add_(self._bias) if self._has_bias else logits).softmax(dim=1)
            chances.append(probabilities.gather(1, gold[:, None]))
            expected.append(self._backward(probabilities))
        loss = -torch.cat(chances).float().clamp(min=1e-30).log().sum()
        # The smoothing's own term is the mean of the weight's rows, which is zero.
        return loss, torch.cat(expected).float() - (1 - SMOOTHING) * self._weight[labels]


def _product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    return Matmul(weight.contiguous()).exact
