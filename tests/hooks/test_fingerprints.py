"""A hook's fingerprint is of its syntax, so these values hold under every version of Python."""

import importlib
import re

from ablation_hooks.digests import code_digest, source_digest

SOURCE = '''
SCALE = 0.5


def hook(z, site):
    """Doc."""
    heads = [f"{head!r:>{site.layer}}" for head in site.heads if head > 1]
    return z * SCALE * len(heads)


first, second = (lambda z, site: z * 2), (lambda z, site: z * 3)
'''


def imported(folder, name, source, monkeypatch):
    (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module(name)


def test_fingerprints_are_the_recorded_ones(tmp_path, monkeypatch):
    module = imported(tmp_path, "recorded_hooks", SOURCE, monkeypatch)
    assert (source_digest(SOURCE.encode()), code_digest(module.hook)) == ("28fbe99f975fd94e", "3496c6e29b24bd4f")
    assert code_digest(module.first) != code_digest(module.second)


def test_a_file_edited_since_its_import_does_not_vouch_for_the_running_code(tmp_path, monkeypatch):
    edited = SOURCE.replace("z * SCALE", "z / SCALE")
    stale = imported(tmp_path, "stale_hooks", SOURCE, monkeypatch)
    (tmp_path / "stale_hooks.py").write_text(edited)
    assert code_digest(stale.hook) != code_digest(imported(tmp_path, "fresh_hooks", edited, monkeypatch).hook)


def test_a_global_counts_only_if_it_is_read(tmp_path, monkeypatch):
    module = imported(tmp_path, "reading_hooks", SOURCE, monkeypatch)
    before, module.layer = code_digest(module.hook), 3
    assert code_digest(module.hook) == before
    digests = set()
    for module.SCALE in (re.compile("a"), re.compile("b")):
        digests.add(code_digest(module.hook))
    assert len(digests) == 2
