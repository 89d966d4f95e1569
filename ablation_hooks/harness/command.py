"""The harness's own command line, with our model types and tasks on offer."""

import re
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import lm_eval.tasks
from lm_eval.__main__ import cli_evaluate

from ablation_hooks.errors import UserError, one_line
from ablation_hooks.harness import TASKS

# The harness raises a bare ValueError for these mistakes.
_CURES = {
    "Tasks not found": "`ablate lm-eval ls tasks` lists them; your own come in by --include_path.",
    "No tasks specified": "Give --tasks.",
    "Attempted to load model": "Ours are ablated and ablated-classifier.",
}


class _WithOurTasks(lm_eval.tasks.TaskManager):
    """The flag --include_path holds one folder, and that one is the user's."""

    def __init__(self, *args: Any, include_path: Any = None, **kwargs: Any) -> None:
        theirs = include_path if isinstance(include_path, list | tuple) else [include_path] if include_path else []
        super().__init__(*args, include_path=[TASKS, *theirs], **kwargs)


def run(words: Sequence[str]) -> None:
    _refuse_lost_heads(" ".join(words))
    before = sys.argv, lm_eval.tasks.TaskManager
    sys.argv, lm_eval.tasks.TaskManager = ["lm-eval", *words], _WithOurTasks
    try:
        cli_evaluate()
    except TypeError as error:
        if not (stray := re.search(r"__init__\(\) got an unexpected keyword argument '(\w+)'", str(error))):
            raise
        cure = "Use --model ablated." if stray[1] in ("heads", "hook", "plugins") else "Remove it from --model_args."
        raise UserError(f"This model takes no argument {stray[1]!r}. {cure}") from error
    except ValueError as error:
        for start, cure in _CURES.items():
            if str(error).startswith(start):
                raise UserError(f"{str(error).partition('!')[0].rstrip('.')}. {cure}") from error
        if traceback.extract_tb(error.__traceback__)[-1].filename.endswith("evaluate_config.py"):
            raise UserError(f"{one_line(error).rstrip('.')}. See `ablate lm-eval run --help`.") from error
        raise
    finally:
        sys.argv, lm_eval.tasks.TaskManager = before


def _refuse_lost_heads(line: str) -> None:
    """The harness splits at commas, and keeps the last of two arguments with one name."""
    if len(re.findall(r"[ ,=]heads=", line)) > 1 or re.search(r"[ ,=]heads=[^ ,]+, ?(\w+:)?L\d+", line):
        raise UserError("Give heads once. Join heads with +, as in heads=L3H10+L4H2.")
