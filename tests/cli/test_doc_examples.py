"""The Python examples in the docs run as they are printed."""

import re
import shutil

import pytest
from tiny import DEMO, ROOT, assert_same_rows

from ablation_hooks import sweep


def example(page, holding):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    (block,) = [block for block in blocks if holding in block]
    return block


def test_the_readmes_example(tmp_path, monkeypatch, capsys):
    shutil.copytree(DEMO, tmp_path / "tasks" / "xnli" / "demo")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("README.md", "sweep("), names)
    intact = names["model"](**names["tokenizer"]("Zwei Köpfe fehlen.", return_tensors="pt"))
    assert not intact.last_hidden_state.allclose(names["output"].last_hidden_state, atol=1e-3)
    assert "verdict" in capsys.readouterr().out


@pytest.mark.filterwarnings("error:The fast sweep")
@pytest.mark.parametrize(("page", "hook"), [("README.md", "halve"), ("docs/plugins.md", "noise")])
def test_the_example_hooks(page, hook, checkpoint, tmp_path):
    (tmp_path / "example.py").write_text(example(page, f'register_hook("{hook}"'))
    options = {"data": DEMO, "languages": "en", "grid": "single", "hook": hook, "plugins": tmp_path}
    sweep(checkpoint, limit=2, out=tmp_path / "extended", **options)
    extended, whole = (sweep(checkpoint, limit=9, out=tmp_path / name, **options) for name in ("extended", "whole"))
    assert_same_rows(extended, whole)
    assert whole.summary().query("condition != 'baseline'")["sensitivity"].min() > 0
