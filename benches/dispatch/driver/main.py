"""Compare real SDK workers on stock Temporal, with hand-tuned slots, and behind a gateway that dispatches.

Exit status: 0 every goal was met, 1 one was missed, 2 the benchmark could not run.
"""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from cases import CASES
from gateway import LEAST_LOADED
from group_cases import GROUP_CASES
from processes import BenchError
from runner import Runner, batches
from short_cases import SHORT_CASES
from table import Row, render, rows_of
from workers import SDKS

ALL_CASES = CASES + GROUP_CASES


def parse_args() -> argparse.Namespace:
    names = [case.name for case in ALL_CASES]
    parser = argparse.ArgumentParser(prog="scripts/bench-dispatch", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)} (default: all)")
    add("--sdk", choices=SDKS, action="append", help="may be repeated (default: python, or all three with --short)")
    add("--short", action="store_true", help="check behaviour and time nothing, for CI")
    add("--seed", type=int, default=1, metavar="N", help="the seed of the arrivals")
    add("--evenkeel", metavar="PATH", help="the binary (default: build the dev profile)")
    add("--policy", default=LEAST_LOADED, help="another policy to put in least-loaded's place, with no settings")
    add("--scale", type=float, default=1, help="shrink durations and bursts, to try a case out; the goals assume 1")
    add("--keep-logs", action="store_true", help="keep the processes' logs even if every goal is met")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(names):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if args.short and args.cases:
        parser.error("--short has cases of its own")
    if args.scale < 0.05:
        parser.error("--scale must be at least 0.05")
    if args.evenkeel and not shutil.which(args.evenkeel):
        parser.error(f"{args.evenkeel} is not a program")
    return args


async def measure(args: argparse.Namespace, logs: Path, rows: list[Row]) -> None:
    """Add rows as cases finish, so that a later error does not lose them."""
    cases = SHORT_CASES if args.short else [case for case in ALL_CASES if not args.cases or case.name in args.cases]
    for sdk in dict.fromkeys(args.sdk or (SDKS if args.short else ["python"])):
        runner = Runner(sdk=sdk, evenkeel=args.evenkeel or os.environ["EVENKEEL_BINARY"], policy=args.policy, seed=args.seed,
                        scale=args.scale, logs=logs)
        runs = []
        try:
            for batch in batches(cases):
                runs += await runner.run_batch(batch)
        finally:
            for case in cases:
                if sum(run.case is case for run in runs) == len(case.variants):
                    rows += rows_of(case, sdk, runs)


def main() -> int:
    args = parse_args()
    # Being terminated must end the child processes too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logs = Path(tempfile.mkdtemp(prefix="bench-dispatch-"))
    rows: list[Row] = []
    try:
        asyncio.run(measure(args, logs, rows))
        status = int(any(row.missed for row in rows))
    except (Exception, KeyboardInterrupt) as caught:
        error: BaseException = caught
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, BenchError):
            print(f"error: {error}", file=sys.stderr)
        elif not isinstance(error, KeyboardInterrupt):
            traceback.print_exception(error)
        status = 2

    if rows:
        print(render(rows, args.policy))
        if args.scale != 1:
            print(f"The cases ran at a scale of {args.scale}, so these verdicts say nothing of the goals.")
    if status or args.keep_logs:
        print(f"The logs are in {logs}.", file=sys.stderr)
    else:
        shutil.rmtree(logs)
    return status


if __name__ == "__main__":
    sys.exit(main())
