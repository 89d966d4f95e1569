import subprocess
import sys

import numpy as np
import pytest
from tiny import DEMO, ROOT, assert_same_rows

from ablation_hooks import UserError, sweep

HEADER = "import torch\nfrom ablation_hooks import register_hook\n"


def plugin(folder, name, body="return z * 0", file=None):
    folder.mkdir(exist_ok=True)
    path = folder / f"{file or name}.py"
    path.write_text(f"{HEADER}@register_hook({name!r})\ndef hook(z, site):\n    {body}\n")
    return path


@pytest.fixture
def swept(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda out="run", **options: sweep(
        checkpoint, data=DEMO, languages="en", limit=3, grid="layer", out=out, **options
    )


def test_a_file_in_plugins_or_a_named_folder_adds_a_hook(swept, tmp_path):
    plugin(tmp_path / "plugins", "dropped")
    plugin(tmp_path / "elsewhere", "named")
    zero = swept("zero")
    assert_same_rows(swept("a", hook="dropped"), zero)
    assert_same_rows(swept("b", hook="named", plugins="elsewhere"), zero)


def test_an_entry_point_adds_a_hook(swept, tmp_path, monkeypatch):
    plugin(tmp_path / "site", "installed", file="someones_hooks")
    metadata = tmp_path / "site" / "someones_hooks-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: someones-hooks\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[ablation_hooks.plugins]\nsomeones = someones_hooks\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert_same_rows(swept("a", hook="installed"), swept("zero"))


@pytest.mark.parametrize("line", ["def broken(:", "import not_installed", "raise SystemExit(1)"])
def test_a_broken_file_is_named_with_its_line_and_stops_only_its_own_runs(line, swept, tmp_path):
    path = plugin(tmp_path / "plugins", "mine")
    path.write_text(f"{path.read_text()}{line}\n")
    with pytest.raises(UserError, match=r"mine\.py, line 6"):
        swept(hook="mine")
    with pytest.warns(UserWarning, match=r"mine\.py, line 6"):
        assert len(swept().examples()) == 12


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"mine\.py, line 5: ZeroDivisionError"),
        ("return z[0]", "must return a tensor shaped like z"),
        ("z.zero_()", "returned NoneType"),
        ("return z * float('nan')", r"mine\.py\) gave NaN"),
    ],
)
def test_a_hook_that_fails_is_named_and_can_be_mended(body, message, swept, tmp_path):
    plugin(tmp_path / "plugins", "mine", body)
    with pytest.raises(UserError, match=message):
        swept(hook="mine")
    plugin(tmp_path / "plugins", "mine")
    assert_same_rows(swept(hook="mine"), swept("zero"))


def test_one_file_found_twice_loads_once_and_two_files_may_not_share_a_name(swept, tmp_path):
    plugin(tmp_path / "plugins", "mine")
    assert swept(hook="mine", plugins=["plugins", ROOT / "plugins"]).progress() == (12, 12)
    plugin(tmp_path / "plugins", "mine", "return z", file="rival")
    with pytest.raises(UserError, match=r"Both .*mine\.py and .*rival\.py"):
        swept(hook="mine")


def test_one_file_may_not_use_a_name_twice(swept, tmp_path):
    path = plugin(tmp_path / "plugins", "mine")
    path.write_text(2 * path.read_text())
    with pytest.raises(UserError, match=r"mine\.py, line 8: .*twice"):
        swept(hook="mine")


def test_a_hook_with_the_wrong_arguments_is_named_by_its_own_file(swept, tmp_path):
    path = plugin(tmp_path / "plugins", "mine")
    path.write_text(path.read_text().replace("z, site", "z"))
    with pytest.raises(UserError, match=r"mine\.py, line 3: TypeError"):
        swept(hook="mine")


def test_the_global_generators_are_seeded_for_a_hook_and_given_back(swept, tmp_path):
    plugin(tmp_path / "plugins", "mine", "import numpy, random; return z * numpy.random.rand() + random.random()")
    first = swept("a", hook="mine")
    np.random.seed(1)
    assert_same_rows(first, swept("b", hook="mine"))
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_importing_the_package_runs_no_plugin_and_no_torch(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "loud.py").write_text("print('ran')")
    code = "import sys; from ablation_hooks import register_hook, load_run; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"
