"""Which task serves `--task lm-eval:NAME`."""

from ablation_hooks.engine.settings import Settings
from ablation_hooks.errors import UserError
from ablation_hooks.harness.selection import Selection
from ablation_hooks.tasks.generation import Generation
from ablation_hooks.tasks.harness import HarnessTask
from ablation_hooks.tasks.likelihood import Likelihood
from ablation_hooks.tasks.multiple_choice import MultipleChoice

_BY_OUTPUT_TYPE: dict[str, type[HarnessTask]] = {
    "multiple_choice": MultipleChoice,
    "loglikelihood": Likelihood,
    "loglikelihood_rolling": Likelihood,
    "generate_until": Generation,
}


def harness_task(settings: Settings) -> HarnessTask:
    selection = Selection(settings)
    (kind, name), *others = {task.OUTPUT_TYPE: name for name, task in selection.tasks.items()}.items()
    if others:
        raise UserError(f"{name} is a {kind} task, and {others[0][1]} a {others[0][0]} task. Give each kind a run.")
    return _BY_OUTPUT_TYPE[kind](selection)
