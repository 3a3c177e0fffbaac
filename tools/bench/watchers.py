"""Many watchers of one job, each on its own connection. Usage: STUBS ADDRESS JOB AFTER COUNT

Prints a line when all are watching. When standard input closes, it prints the least number of
events that one saw, and fails if any missed an event. The first stalls after one event.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

import grpc

from tools.stubs import DIRECT, authorization, load

OWN_CONNECTION = [*DIRECT, ("grpc.use_local_subchannel_pool", 1)]
# So that a few events fill all that the transport will hold.
TINY_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


async def main(api: Any, address: str, job_id: str, after: int, count: int) -> None:
    reached = [after] * count
    over = asyncio.Event()

    async def watch(index: int) -> None:
        options = OWN_CONNECTION + (TINY_WINDOW if index == 0 else [])
        async with grpc.aio.insecure_channel(address, options) as channel:
            request = api.calls.WatchJobRequest(job_id=job_id, after_sequence=after)
            response: Any
            async for response in api.Stub(channel).WatchJob(
                request, metadata=authorization(address)
            ):
                if response.HasField("event"):
                    reached[index] += 1
                    assert response.event.sequence == reached[index]
                    # Not at a heartbeat, since the start waits for everyone's first event.
                    if index == 0:
                        await over.wait()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(watch(index)) for index in range(count)]
        while min(reached) == after:
            await asyncio.sleep(0.1)
        print("watching", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        latest = max(reached)
        over.set()
        while min(reached) < latest:
            await asyncio.sleep(0.1)
        print(latest - after, flush=True)
        for task in tasks:
            task.cancel()


if __name__ == "__main__":
    asyncio.run(
        main(load(Path(sys.argv[1])), sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
    )
