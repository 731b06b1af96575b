import asyncio
import random
import time
from socket import SHUT_RDWR

import aiohttp
import grpc
import psutil
import pytest

from tests.support.clients import engine_load, get, grpc_address, metric
from tests.support.processes import wait_until
from tests.support.realtime import ENDLESS, RAMBLING, message, realtime_url, speak_requests
from tests.support.speech import codec_process
from tokenwire_protos.v1.speech_pb2_grpc import SpeechStub

GAUGES = ("active_requests", "realtime_sessions", "held_bytes", "fleet_requests", "tasks")
AT_ONCE = 16


async def leave_a_session(http, url, dice):
    """At any stage: with a cancel or without, and with a closing handshake or without."""
    async with http.ws_connect(url) as socket:
        await socket.send_json({"type": "conversation.item.create", "item": message("Hello")})
        await socket.send_json({"type": "response.create", "response": {"seed": RAMBLING}})
        stages = ["session.created", "response.created", "response.output_audio_transcript.delta"]
        [last] = dice.choices([*stages, "response.output_audio.delta"], [10, 10, 10, 1])
        while (await socket.receive_json())["type"] != last:
            pass
        if dice.random() < 0.7:
            await socket.send_json({"type": "response.cancel"})
            while dice.random() < 0.9 and (await socket.receive_json())["type"] != "response.done":
                pass
        if dice.random() < 0.7:
            socket.get_extra_info("socket").shutdown(SHUT_RDWR)


async def leave_a_call(stub, dice):
    call = stub.Speak()
    for request in speak_requests(ENDLESS[:2000]):
        await call.write(request)
    if dice.random() < 0.5:
        await call.done_writing()
    for _ in range(dice.choices([0, 1, 2], [10, 10, 1])[0]):
        await call.read()
    call.cancel()


async def come_and_go(router, num_sessions):
    async def take_turns():
        for number in numbers:
            dice = random.Random(number)
            await leave_a_session(http, realtime_url(router), dice)
            if number % 4 == 0:
                await leave_a_call(SpeechStub(channel), dice)

    numbers = iter(range(num_sessions))
    async with (
        aiohttp.ClientSession() as http,
        grpc.aio.insecure_channel(grpc_address(router)) as channel,
    ):
        await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))


@pytest.mark.slow
def test_a_thousand_sessions_that_are_cancelled_and_dropped_leave_nothing(router, writer, speaker):
    process, codec = psutil.Process(router.process.pid), codec_process(router)

    def leftovers():
        text = get(router, "/metrics").body.decode()
        counts = {name: metric(text, f"tokenwire_{name}") for name in GAUGES}
        loads = {"engines": engine_load(writer) + engine_load(speaker)}
        return counts | loads | {"sockets": len(process.net_connections("all"))}

    def is_codec_idle():
        before = codec.cpu_times()
        time.sleep(0.3)
        return codec.cpu_times() == before

    wait_until(lambda: not leftovers()["active_requests"])
    before, log_start = leftovers(), len(router.log)
    asyncio.run(come_and_go(router, 1000))
    wait_until(
        lambda: all(count <= before[name] for name, count in leftovers().items()),
        what=f"{leftovers()} to fall to {before}",
    )
    wait_until(is_codec_idle)
    complaints = [line for line in router.log[log_start:].splitlines() if " INFO " not in line]
    assert not complaints and "outcome=failed" not in router.log[log_start:], complaints[:40]
