import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import REMOTE_HOST, button
from tests.support.audio import from_pcm, to_wav
from tests.support.clients import engine_load
from tests.support.microphone import silence, voice
from tests.support.processes import wait_until
from tests.support.realtime import add_voices
from tests.support.recordings import RATE, REPLAYED_TEXT, join, load, start_replayed_whisper
from tests.support.speech import replay_speech_worker, utterance
from tests.support.text import encode
from tests.support.whisper import WHISPER_MODEL

pytestmark = [pytest.mark.external, pytest.mark.browser]

KEY = "a/b+c (d)=="  # no subprotocol may hold these
ANSWER = "It opens at <b>ten</b>."
STORY = "This story goes on and on. " * 800


@pytest.fixture(scope="module")
def hearer(module_cluster):
    return start_replayed_whisper(module_cluster)


@pytest.fixture(scope="module")
def writers(module_cluster):
    return [
        module_cluster.replay_worker([encode(ANSWER)], name="brief", step_s=0.002),
        module_cluster.replay_worker([encode(STORY)], name="endless", step_s=0.03),
    ]


@pytest.fixture(scope="module")
def router(module_cluster, hearer, writers):
    return module_cluster.router([hearer, *writers], "--api-key", KEY)


@pytest.fixture
def one_turn(microphone):
    sound = silence(0.3, RATE) + voice(1, rate=RATE) + silence(120, RATE)
    microphone.write_bytes(to_wav(from_pcm(sound)))


def open_talk(page, address, model):
    page.goto(f"{address}/#talk")
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("Answers").select_option(model)


def start_talking(page, router, model):
    page.context.grant_permissions(["microphone"])
    open_talk(page, router.address, model)
    button(page, "Start talking").press("Enter")


def record_events(page):
    """Gives a list that fills with the events of the page's WebSocket, both ways, without audio."""
    events = []

    def note(frame):
        if "input_audio_buffer.append" not in frame and "output_audio.delta" not in frame:
            events.append(json.loads(frame))

    page.on("websocket", lambda ws: [ws.on(way, note) for way in ("framesent", "framereceived")])
    return events


def test_a_recorded_person_is_heard_by_whisper_and_interrupts_the_spoken_reply(
    page, cluster, writers, microphone, reference_data
):
    speaker = replay_speech_worker(cluster, [utterance(100)], step_s=0.005)
    router = add_voices(cluster.router([cluster.worker(WHISPER_MODEL), writers[1], speaker]))
    # It repeats, so each turn interrupts the reply to the one before.
    microphone.write_bytes(to_wav(join([load(reference_data / "recordings/austen-0880.wav")], 5)))
    events = record_events(page)
    page.context.grant_permissions(["microphone"])
    page.goto(f"{router.address}/#talk")
    expect(page.get_by_label("Voice").first).to_have_value("alloy")
    page.get_by_label("Your language").fill("en")
    button(page, "Start talking").click()

    expect(page.locator("#turns .user", has_text="young man").first).to_be_visible()
    was_partly_heard = page.locator(".content", has=page.locator("del"), has_text="This story")
    struck = was_partly_heard.locator("del", has_not_text=re.compile(r"^This"))
    expect(struck.first).to_contain_text("on and on")
    delays = r"young man.*interrupted.*turn ended \d.*transcript \d.*first token \d.*first audio \d"
    timeline = page.locator("#requests > li", has_text=re.compile(delays)).last
    router.find_in_log(timeline.locator("code").text_content())
    heard = struck.first.evaluate("del => del.previousSibling.textContent")
    button(page, "End").click()

    kept = [e["item"]["content"][0]["transcript"] for e in events if "retrieved" in e["type"]]
    assert heard and heard in kept and STORY.startswith(heard)
    assert any(e["type"] == "conversation.item.truncate" and e["audio_end_ms"] for e in events)
    assert not [event for event in events if event["type"] == "error"]


def test_with_a_key_and_no_speech_model_it_answers_in_text(page, router, one_turn):
    page.add_init_script("""
      const stop = MediaStreamTrack.prototype.stop;
      MediaStreamTrack.prototype.stop = function () { stop.call(this); window.isReleased = true; };
    """)
    start_talking(page, router, "brief")
    expect(page.locator("#talk-status")).to_contain_text("replies come as text")
    timeline = page.locator("#requests > li")
    expect(timeline).to_contain_text(re.compile(r"done.*transcript \d.*first token \d"))
    expect(page.locator("#turns").locator(".user, .content")).to_have_text([REPLAYED_TEXT, ANSWER])
    assert page.locator("#turns b").count() == 0
    expect(page.locator("#talk-state")).to_have_text("Listening")

    expect(button(page, "End")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Start talking")).to_be_focused()
    assert page.evaluate("isReleased")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_escape_interrupts_a_reply_and_frees_its_worker(page, router, writers, one_turn):
    start_talking(page, router, "endless")
    expect(page.locator(".content")).to_contain_text("This story")
    page.keyboard.press("Escape")
    expect(page.locator(".remark")).to_have_text("Interrupted.")
    expect(page.locator("#turns .assistant")).to_have_attribute("aria-busy", "false")
    wait_until(lambda: not engine_load(writers[1]))
    expect(page.locator("#talk-state")).to_have_text("Listening")


def test_a_reply_that_had_not_begun_when_the_user_went_on_leaves_no_message(
    page, cluster, hearer, microphone
):
    slow = cluster.replay_worker([encode(ANSWER)], name="slow", prefill_s=600)
    sound = (silence(1.5, RATE) + voice(1, rate=RATE)) * 2 + silence(120, RATE)
    microphone.write_bytes(to_wav(from_pcm(sound)))
    start_talking(page, cluster.router([hearer, slow]), "slow")
    expect(page.locator("#requests .state")).to_have_text(["running", "interrupted"])
    expect(page.locator("#turns > li")).to_have_class(["user", "user", "assistant"])


def test_a_lost_connection_ends_the_conversation_and_says_so(
    page, cluster, hearer, writers, one_turn
):
    router = cluster.router([hearer, writers[1]])
    start_talking(page, router, "endless")
    expect(page.locator(".content")).to_contain_text("This story")
    router.kill()
    expect(page.locator("#talk-form .error")).to_contain_text("connection to the router was lost")
    expect(page.locator(".remark")).to_have_text("Broke off before its end.")
    expect(page.locator("#requests .state")).to_have_text("failed")
    expect(button(page, "Start talking")).to_be_visible()


def test_what_keeps_a_conversation_from_starting_is_explained(page, router, one_turn):
    open_talk(page, router.address, "brief")
    button(page, "Start talking").click()
    expect(page.get_by_role("alert")).to_contain_text("The browser refused the microphone.")

    page.context.grant_permissions(["microphone"])
    page.get_by_label("Your language").fill("Elvish")
    button(page, "Start talking").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("elvish", re.IGNORECASE))

    page.get_by_label("API key").fill("wrong")
    button(page, "Start talking").click()
    expect(page.locator("#talk-form .error")).to_contain_text("does not accept this API key")

    open_talk(page, router.address.replace("127.0.0.1", REMOTE_HOST), "brief")
    expect(page.locator("#talk-status")).to_contain_text("only to a page on HTTPS or localhost")


def test_a_model_that_listens_is_not_offered_for_speech(page, router):
    open_talk(page, router.address, "brief")
    expect(page.get_by_label("Listens")).to_have_text("whisper")
    expect(page.locator("#speech-model option")).to_have_count(0)
