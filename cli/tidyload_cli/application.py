"""Where the SAM application's files are, in a checkout and in an installed package alike."""

from pathlib import Path

import tidyload

_HERE = Path(__file__).resolve().parent
ROOT = _HERE / "application" if (_HERE / "application" / "template.yaml").exists() else _HERE.parents[1]
TEMPLATE = ROOT / "template.yaml"
LIBRARY = Path(tidyload.__file__).resolve().parent
