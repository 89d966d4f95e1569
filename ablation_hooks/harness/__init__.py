"""The plugin for lm-evaluation-harness. Importing it registers the model types `ablated` and `ablated-classifier`.

Public: those two names, and `TASKS`, the folder to give the harness as `include_path`.
"""

from ablation_hooks.bundled import shipped
from ablation_hooks.errors import UserError

try:
    # The harness lists its own models only while its registry is empty, so they go in first.
    import lm_eval.models  # noqa: F401
    from lm_eval.api.registry import model_registry
except ModuleNotFoundError as error:
    raise UserError(
        f"This needs lm-evaluation-harness ({error}). Install it with: pip install 'ablation-hooks[lm-eval]'"
    ) from error

__all__ = ["TASKS"]

# Not its parent, whose xnli.yaml the harness would take for a new definition of its own `xnli`.
TASKS = shipped("tasks") / "xnli" / "harness"

_MODELS = {
    "ablated": f"{__name__}.language_model:AblatedLM",
    "ablated-classifier": f"{__name__}.classifier_model:AblatedClassifier",
}
for _name, _target in _MODELS.items():
    # A harness that reads entry points has them already.
    if _name not in model_registry:
        model_registry.register(_name, target=_target)
