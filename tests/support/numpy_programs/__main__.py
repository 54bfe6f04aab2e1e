"""Race the NumPy programs: `cd tests && python -m support.numpy_programs [NAME...]`."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median

from .peers import PeersFile
from .race import PEERS, median_first_calls, race, speeds_over
from .registry import PROGRAMS

ROW = "{:<27}{:>7}{:>9}{:>9}{:>10}{:>10}{:>9}{:>9}{:>9}  {}"
HEADINGS = (
    ("", "", "cold s", "cold s", "ms", "ms", "over", "over", "over", ""),
    ("program", "strict", "tirjit", "numba", "tirjit", *PEERS[:1], *PEERS, ""),
)


def figure(value, factor=1):
    return "-" if value is None else f"{value * factor:.2f}"


def line_of(result):
    return ROW.format(
        result.name,
        "yes" if result.strict else "no",
        *(figure(result.first_call.get(name)) for name in ("tirjit", "numba")),
        *(figure(result.seconds.get(name), 1000) for name in ("tirjit", "numpy")),
        *(figure(result.speed_over(peer)) for peer in PEERS),
        f"FAILED {result.error}" if result.error else result.refusals.get("strict", "")[:80],
    ).rstrip()


def print_summary(results):
    right = [each for each in results if not each.error]
    strict = sum(each.strict for each in right)
    print(f"\n{len(right)} of {len(results)} right, {strict} ({strict / len(results):.0%}) strict")
    for peer in PEERS:
        if speeds := speeds_over(peer, results):
            worst = min(speeds, key=speeds.get)
            print(
                f"over {peer}, {len(speeds)} programs: "
                f"geometric mean {geometric_mean(speeds.values()):.2f}, "
                f"median {median(speeds.values()):.2f}, worst {speeds[worst]:.2f} ({worst})"
            )
    if medians := median_first_calls(results):
        print(
            "median cold call, where both compile: tirjit {:.2f} s, numba {:.2f} s".format(*medians)
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m support.numpy_programs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the programs, or all of them")
    parser.add_argument("--threads", type=int, choices=(1, 2), default=1)
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="use the process's CPU time, for a busy machine; it adds up the threads",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    parser.add_argument(
        "--peers", metavar="FILE", help="keep the peers' times and NumPy's answers, and reuse them"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"no program {', '.join(unknown)}. There are: {', '.join(PROGRAMS)}")
    if not find_spec("scipy"):
        print("Without SciPy, Numba refuses `@` and `linalg` in any program that it compiles now.")
    clock = time.process_time if options.cpu_time else time.perf_counter
    peers_file = options.peers and PeersFile(options.peers, (options.threads, options.cpu_time))
    for heading in HEADINGS:
        print(ROW.format(*heading).rstrip())
    results = []
    for result in race(options.names or PROGRAMS, options.threads, clock, peers_file):
        print(line_of(result), flush=True)
        results.append(result)
    print_summary(results)
    if options.json:
        options.json.write_text(json.dumps([asdict(each) for each in results], indent=1))
    return int(any(each.error for each in results))


if __name__ == "__main__":
    sys.exit(main())
