import pytest

from tidyload.reading import limits


@pytest.fixture(params=["one block", "many blocks"])
def any_block_size(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """A result must not depend on where the blocks of a large file happen to end."""
    if request.param == "many blocks":
        monkeypatch.setattr(limits, "BLOCK_BYTES", 24)
