"""What differs among the translation models, beyond their sites."""

from dataclasses import dataclass

from ablation_hooks.errors import UserError


@dataclass(frozen=True)
class Family:
    """A pre-norm model ends each stack in `final_norm`. A post-norm one ends each sub-layer in a norm of its own."""

    final_norm: str | None

    @property
    def post_norm(self) -> bool:
        return self.final_norm is None


FAMILIES = {
    "m2m_100": Family("layer_norm"),
    "t5": Family("final_layer_norm"),
    "mt5": Family("final_layer_norm"),
    "bart": Family(None),
    "marian": Family(None),
}
"""By the `model_type` of the model's config."""


def family_of(name: str, model_type: str) -> Family:
    if model_type not in FAMILIES:
        raise UserError(
            f"{name} is a {model_type} model. Give --model a translation model: T5, mT5, BART, Marian or M2M100."
        )
    return FAMILIES[model_type]
