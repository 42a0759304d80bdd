"""Cuts and stalls the links between a hub and its hosts, and accounts for every call and every stop."""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from hosts.chaos import LEASE, Chaos
from hosts.history import History
from hosts.lab import Lab
from hosts.network import enter_own_network

# The faults of one lab. The hub's audit holds all of its calls.
BATCH = 125
# What the processes of a busy test machine may add to a promised time. A quick run, in CI, is not timed.
SLACK, QUICK_SLACK = 0.25, 10


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench host-chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--hosts", type=int, default=9)
    parser.add_argument("--servers", choices=["supervised", "cluster"], default="supervised")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--quick", action="store_true", help="a few faults, on a debug build")
    chosen = parser.parse_args()
    if chosen.quick:
        chosen.faults, chosen.hosts = 16, 3
    return chosen


def print_table(title: str, counts: Counter[str]) -> None:
    print(
        f"| {title} | Count |\n|---|--:|",
        *(f"| {name} | {count} |" for name, count in counts.items()),
        "",
        sep="\n",
    )


def main() -> None:
    chosen = options()
    enter_own_network()
    scratch, slack = Path(tempfile.mkdtemp(prefix="fleet-hosts-")), QUICK_SLACK if chosen.quick else SLACK
    faults, violations, histories = Counter[str](), Counter[str](), list[History]()
    while (done := faults.total()) < chosen.faults:
        print(f"{done}/{chosen.faults}, seed {chosen.seed}, in {scratch}", file=sys.stderr)
        with Lab(scratch / str(done), f"{LEASE:.0f}s") as lab:
            chaos = Chaos(lab, chosen.hosts, chosen.servers == "cluster", chosen.seed + done)
            for history in chaos.run(min(BATCH, chosen.faults - done)):
                violations.update(found := history.violations(LEASE, slack))
                histories.append(history)
                if found.total():
                    print(f"  {history.robot}: {+found}", file=sys.stderr)
                    (lab.folder / f"{history.robot}.history").write_text(repr(history))
        faults.update(chaos.faults)
    print_table("Fault", Counter(dict(sorted(faults.items()))))
    print_table(
        "Outcome", Counter(f"{it.tool}: {it.outcome}" for history in histories for it in history.calls)
    )
    print_table("Check", violations)
    overruns = [time for history in histories for time in history.overruns(LEASE)]
    oldest = max(age for history in histories for age in history.ages())
    print(f"{faults.total()} faults, seed {chosen.seed}, a lease of {LEASE:.0f} s.")
    print(f"The oldest action that ran had left the hub {1000 * oldest:.0f} ms before.")
    print(f"{len(overruns)} robots moved in an outage, for at most {1000 * max(overruns, default=0):.0f} ms.")
    if violations.total():
        sys.exit(f"A promise was broken. The fleets' folders are kept in {scratch}.")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
