"""Time the working tree beside its peers and judge its speed targets, or time it against a git revision.

The exit status is 1 if a target is missed, if a call raises an exception, or if one of ours takes over 10%
longer than under the revision. harness.py says how to add a case.
"""

import argparse
import sys

from harness import MET, report
from revisions import NEW, NO_SLOWER, compare
from worker import Suite, Worker

# The seconds for which each contender is timed.
SUITES = dict(targets=1.5, gradients=1.5, inference=1.5, streams=1.5, groups=1.5, interfaces=0.4, sweep=0.3)
SUITES |= dict(models=1.0, flaws=1.0, linear_models=1.0, panels=1.5)


def case_names(suite, parts):
    with Worker(suite) as worker:
        return worker.ask(Suite.names, parts)


def run_suite(suite, names):
    with Worker(suite) as worker:
        return [verdict for name in names for verdict in worker.ask(Suite.run, name, SUITES[suite])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="all", choices=["all", *SUITES])
    parser.add_argument("parts", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument(
        "--against", metavar="REV", help="compare with this revision: no peers, so no targets"
    )
    arguments = parser.parse_intermixed_args()
    sys.stdout.reconfigure(line_buffering=True)
    suites = SUITES if arguments.suite == "all" else [arguments.suite]
    selection = {suite: names for suite in suites if (names := case_names(suite, arguments.parts))}
    if not selection:
        parser.error(f"no case's name contains {' or '.join(map(repr, arguments.parts))}")
    if arguments.against is not None:
        return report(compare(selection, arguments.against), passing={NO_SLOWER, NEW})
    verdicts = [verdict for suite, names in selection.items() for verdict in run_suite(suite, names)]
    return report(verdicts, passing={MET})


if __name__ == "__main__":
    sys.exit(main())
