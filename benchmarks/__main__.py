"""`python -m benchmarks [PART ...]` runs these parts, or all that the docs quote, each in a process of its own."""

import os
import subprocess
import sys

#: Each part with the sections that the docs quote. A module run on its own, without arguments, runs all that it has.
PARTS = {
    "lstm": [],
    "conv": [],
    "waiting": [],
    "time_limit": [],
    "clicks": ["pairs"],
    "exports": [],
    "streaming": [],
    "callbacks": ["overhead"],
    "cluster": [],
    "loaders": [],
    "tables": ["speed"],
    "signals": ["bank", "ucr", "minirocket", "others", "ford_a"],
    "held_out": [],
    "click_tables": ["quality", "search", "update"],
    "recordings": ["silverbox", "wiener_hammerstein", "emps", "short", "debutanizer", "cmapss", "vowels"],
    "state_space": [],
    "forecasts": [],
}
#: These take long, and run only when named.
OTHERS = {"kills": [], "quality": [], "tfrecords": []}

if __name__ == "__main__":
    chosen, known = sys.argv[1:] or list(PARTS), PARTS | OTHERS
    if unknown := set(chosen) - set(known):
        sys.exit(f"Unknown parts {sorted(unknown)}. The parts are {list(known)}.")
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
    calls = {part: [sys.executable, "-m", f"benchmarks.{part}", *known[part]] for part in chosen}
    failed = [part for part, call in calls.items() if subprocess.call(call, env=environment)]
    sys.exit(f"Failed: {failed}" if failed else 0)
