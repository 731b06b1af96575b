"""The states of a link to a worker, and what leads from one to another."""

from enum import Enum, auto


class State(Enum):
    """The state of a link, which decides whether it gets new requests."""

    OPENING = auto()  # the worker has yet to answer
    READY = auto()  # the only one in which it gets new work
    STALLED = auto()  # its engine held work and made no step
    DRAINING = auto()  # the worker is shutting down
    LEAVING = auto()  # the router will close it once its streams have ended
    CLOSED = auto()


class Event(Enum):
    """Something that happens to a link, and may change its state."""

    ANSWERS = auto()
    STALLS = auto()
    STEPS = auto()
    DRAINS = auto()
    IS_DISMISSED = auto()
    CLOSES = auto()


# Each event: the states in which it counts, and the one that it leads to.
_TRANSITIONS = {
    Event.ANSWERS: ({State.OPENING}, State.READY),
    Event.STALLS: ({State.READY}, State.STALLED),
    Event.STEPS: ({State.STALLED}, State.READY),
    Event.DRAINS: ({State.OPENING, State.READY, State.STALLED}, State.DRAINING),
    Event.IS_DISMISSED: (set(State) - {State.CLOSED}, State.LEAVING),
    Event.CLOSES: (set(State), State.CLOSED),
}


def after(state: State, event: Event) -> State:
    """Gives the state that `event` leads to, which is `state` itself if it does not apply."""
    sources, target = _TRANSITIONS[event]
    return target if state in sources else state
