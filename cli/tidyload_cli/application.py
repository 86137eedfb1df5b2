"""The SAM application's files, in a checkout and in an installed package alike."""

from pathlib import Path
from typing import Any

import tidyload

_HERE = Path(__file__).resolve().parent
ROOT = _HERE / "application" if (_HERE / "application" / "template.yaml").exists() else _HERE.parents[1]
TEMPLATE = ROOT / "template.yaml"
LIBRARY = Path(tidyload.__file__).resolve().parent


def template() -> dict[str, Any]:
    """A copy that the caller may change."""
    from samtranslator.yaml_helper import yaml_parse

    parsed: dict[str, Any] = yaml_parse(TEMPLATE.read_text())
    return parsed
