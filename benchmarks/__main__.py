"""`python -m benchmarks [PART ...]` runs these parts, or all, each in a process of its own."""

import os
import subprocess
import sys

PARTS = [
    "lstm",
    "conv",
    "clicks",
    "loaders",
    "tfrecords",
    "tables",
    "streaming",
    "callbacks",
    "kills",
    "cluster",
    "quality",
    "recordings",
    "signals",
    "click_tables",
]

if __name__ == "__main__":
    chosen = sys.argv[1:] or PARTS
    if unknown := set(chosen) - set(PARTS):
        sys.exit(f"Unknown parts {sorted(unknown)}. The parts are {PARTS}.")
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
    failed = [part for part in chosen if subprocess.call([sys.executable, "-m", f"benchmarks.{part}"], env=environment)]
    sys.exit(f"Failed: {failed}" if failed else 0)
