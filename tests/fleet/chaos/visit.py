"""What every client is given, and how it may end."""

import asyncio
import time

EXACT, LEFT, LOST_CODEC = "exact", "left on purpose", "told that its codec died"


class Visit:
    """One request: how its client behaves, and what it may be told besides its output."""

    def __init__(self, session, fleet, outcome, dice):
        self.session, self.fleet, self.outcome, self.dice = session, fleet, outcome, dice
        self.habit = dice.choices(["reads", "leaves", "stalls"], [8, 1, 1])[0]
        self.turning_point = dice.randrange(6)  # how many events come before it leaves or stalls
        self.started_at = time.monotonic()

    def check_lost_codec(self, code):
        """The only error that may end a stream. The router may learn of a death a little late."""
        assert code == "codec_failed" and self.fleet.codec_killed_at > self.started_at - 1, code
        return LOST_CODEC

    async def wait_to_retry(self, code):
        """The only refusal: while a router that was paused has no worker back yet."""
        assert code == "no_worker" and self.fleet.outage_until > self.started_at, code
        self.outcome.counts["retries after the router's pause"] += 1
        await asyncio.sleep(0.5)

    def note_failover(self):
        self.fleet.has_failover.set()
        self.outcome.counts["failovers"] += 1
