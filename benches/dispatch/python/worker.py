"""The Python worker of the dispatch benchmark. The README beside the three workers describes what they share."""

import argparse
import asyncio
import contextlib
import sys

from processor import Processor
from temporalio.client import Client
from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker, WorkerConfig
from work import Work, report
from workflows import EchoHandler, OneActivity, OneOperation


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--address", required=True, help="host:port of a Temporal frontend or a gateway")
    add("--queue", required=True, help="the task queue to poll")
    add("--identity", required=True, help="the worker's identity")
    add("--slots", type=int, help="activity slots, instead of the SDK's default")
    add("--autoscale", type=int, help="autoscale the activity pollers, starting with this many")
    add("--cores", type=int, default=0, help="the cores that running activities share; with none they only wait")
    add("--speed", type=float, default=1, help="the work that a core does in a unit of time")
    add("--workflows", action="store_true", help="also serve the workflows and the Nexus operation")
    return parser.parse_args()


async def main(args: argparse.Namespace) -> None:
    client = await Client.connect(args.address, identity=args.identity)
    work = Work(Processor(args.cores, args.speed))
    config = WorkerConfig(client=client, task_queue=args.queue, activities=[work.run])
    if args.slots:
        config["max_concurrent_activities"] = args.slots
    if args.autoscale:
        config["activity_task_poller_behavior"] = PollerBehaviorAutoscaling(initial=args.autoscale)
    if args.workflows:
        config["workflows"] = [OneActivity, OneOperation]
        config["nexus_service_handlers"] = [EchoHandler()]
        # The sandbox imports the modules again for each run, which takes CPU from the server under test.
        config["workflow_runner"] = UnsandboxedWorkflowRunner()

    report("ready")
    async with contextlib.AsyncExitStack() as running:
        while line := await asyncio.to_thread(sys.stdin.readline):
            match line.strip():
                case "start":
                    await running.enter_async_context(Worker(**config))
                case "fail":
                    work.failing = True
                case "heal":
                    work.failing = False
                case command:
                    sys.exit(f"unknown command {command}")


if __name__ == "__main__":
    asyncio.run(main(parse_args()))
