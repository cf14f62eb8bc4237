"""Where the benchmarks find other people's data, and where they write."""

import os
from pathlib import Path

DATA = Path(os.environ.get("LILYMIX_TEST_DATA", "../shared/data")).resolve()
OUTPUT = Path(__file__).parent / "output"
