"""Start workflows one after another, as the Go and Java workers of the dispatch benchmark do with `--start`."""

import argparse
import asyncio

from temporalio.client import Client


async def main():
    parser = argparse.ArgumentParser()
    for flag in ["--address", "--queue", "--identity", "--start"]:
        parser.add_argument(flag, required=True)
    flags = parser.parse_args()

    client = await Client.connect(flags.address, identity=flags.identity)
    for number in range(int(flags.start)):
        await client.start_workflow("Any", id=f"{flags.identity}-{number}", task_queue=flags.queue)


asyncio.run(asyncio.wait_for(main(), 60))
