import pytest
from restore import ADVICE, ROOT


@pytest.fixture
def restored():
    if not all((page.parent / "runs").is_dir() for page in ROOT.glob("reports/*/README.md")):
        pytest.skip(ADVICE)
