"""What the tests share."""

import os
from pathlib import Path

# Found before any test changes HOME.
CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
