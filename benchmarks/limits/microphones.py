"""Loads of live audio, each on a router that also has a replayed Whisper."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.limits.floods import PlainSession, agent_turn
from tests.support.microphone import TRANSCRIPTION, append_event, silence, spoken_turn

UPDATE = json.dumps({"type": "session.update", "session": {}})


def send_to_sessions(router, count, detection, appends, last_kind):
    """Gives how each session fared. All stay open while an agent takes its turn."""
    settings = {"type": "transcription", "audio": {"input": {"turn_detection": detection}}}

    def send(session):
        try:
            session.send(json.dumps({"type": "session.update", "session": settings}))
            session.receive()
            for event in (*appends, UPDATE):
                session.send(event)
            while (event := session.receive())["type"] not in (last_kind, "error"):
                pass
        except (ConnectionError, AssertionError):
            return "dropped"
        return event["error"]["code"] if "error" in event else "taken"

    with ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        sessions = [stack.enter_context(PlainSession(router)) for _ in range(count)]
        endings = Counter(threads.map(send, sessions))
        assert agent_turn(router) == 200
    assert endings.keys() <= {"taken", "overloaded", "dropped"}, endings
    return endings


def largest_appends(router, scale):
    """40 appends of 15 MiB at once, each with 131 turns"""
    event = json.dumps(append_event((spoken_turn() * 132)[: 15 << 20]))
    last_kind = f"{TRANSCRIPTION}.completed"
    endings = send_to_sessions(router, int(40 * scale), {"type": "server_vad"}, [event], last_kind)
    assert "taken" in endings, endings
    return endings


def uncommitted_audio(router, scale):
    """100 sessions that append 2 minutes of audio and never commit"""
    appends = [json.dumps(append_event(silence(1)))] * 120
    return send_to_sessions(router, int(100 * scale), None, appends, "session.updated")


MICROPHONE_LOADS = [largest_appends, uncommitted_audio]
