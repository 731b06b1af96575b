"""`tokenwire-worker` on a replay engine that some images harm. Their width says how."""

import asyncio
import os
import runpy

from tokenwire_worker.engines import replay

KILLS = 101
HANGS = 102

count_patches = replay._count_patches


async def choke(key, image):
    if image.width == KILLS:
        os._exit(1)
    if image.width == HANGS:
        print("Choking", flush=True)
        await asyncio.Event().wait()
    return await count_patches(key, image)


if __name__ == "__main__":
    replay._count_patches = choke
    runpy.run_module("tokenwire_worker", run_name="__main__")
