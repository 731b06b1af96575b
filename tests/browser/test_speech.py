import re
import signal
import wave
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.pages import button
from tests.support.audio import assert_same_waveform, from_pcm, to_wav
from tests.support.clients import call, engine_load, get
from tests.support.orpheus import frames, replay_orpheus_worker
from tests.support.processes import free_port, wait_until
from tests.support.snac import snac_checkpoint
from tests.support.spark import spark_checkpoint
from tests.support.speech import (
    REFERENCE_VOICE,
    SPEECH,
    VECTORS,
    VOICES,
    add_reference_voice,
    replay_speech_worker,
    utterance,
)

pytestmark = [pytest.mark.external, pytest.mark.browser]

RECORDING = VECTORS["ref_pcm16"] / 32768
TEXT = "This sentence is long enough for the three seconds that the worker gives it."

# Notes what is handed to the loudspeaker, and whether the request was still running then.
LISTEN = """
window.heard = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (at) {
  const state = document.querySelector("#requests .state").textContent;
  heard.push({ at, state, samples: [...this.buffer.getChannelData(0)] });
  start.call(this, at);
};
"""


@pytest.fixture(scope="module")
def router(module_cluster):
    workers = [
        replay_speech_worker(module_cluster, [utterance()], step_s=0.01),
        replay_orpheus_worker(module_cluster, [frames(24)], name="veena", step_s=0),
        module_cluster.worker(
            spark_checkpoint(), "--served-name", "tiny", "--engine", "transformers"
        ),
    ]
    return add_reference_voice(
        module_cluster.router(workers, "--lookahead", 67, "--snac", snac_checkpoint())
    )


@contextmanager
def paused(service):
    service.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.signal(signal.SIGCONT)


def open_speech(page, router, model):
    page.goto(router.address + "/#speech")
    page.locator("#speech-model").select_option(model)
    page.locator("#voice").select_option("reference")


def speak(page, text):
    page.get_by_label("Text to speak").fill(text)
    page.get_by_role("button", name="Speak").click()


def test_speech_is_played_whole_while_it_streams(page, router):
    page.add_init_script(LISTEN)
    open_speech(page, router, "spark")
    page.get_by_label("Text to speak").fill(TEXT)
    page.get_by_role("button", name="Speak").dblclick()
    expect(page.locator("#replay")).to_have_js_property("duration", 3.2)
    expect(page.locator("#requests > li")).to_contain_text(
        re.compile("first audio.*3.2 s of audio")
    )

    heard = page.evaluate("heard")
    body = {"model": "spark", "input": TEXT, "voice": "reference", "response_format": "pcm"}
    samples = np.concatenate([piece["samples"] for piece in heard])
    assert_same_waveform(samples, from_pcm(call(router, SPEECH, body).body))
    assert len(heard) > 1 and heard[0]["state"] == "running"
    for piece, following in pairwise(heard):
        assert round((following["at"] - piece["at"]) * 24_000) >= len(piece["samples"])

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "reference-this-sentence-is-long-enough.wav"
    with wave.open(str(download.value.path())) as saved:
        assert saved.getframerate() == 24_000
        assert_same_waveform(from_pcm(saved.readframes(saved.getnframes())), samples)


def test_a_model_with_fixed_voices_offers_only_those(page, router):
    open_speech(page, router, "spark")
    expect(page.locator("#voice")).not_to_contain_text("kavya")
    page.locator("#speech-model").select_option("veena")
    expect(page.locator("#voice")).not_to_contain_text("reference")
    expect(page.locator("#clone-form")).to_be_hidden()

    page.locator("#voice").select_option("kavya")
    page.get_by_label("Describe the voice").fill("Calm")
    with page.expect_request(re.compile(SPEECH)) as sent:
        speak(page, TEXT)
    assert sent.value.post_data_json["instructions"] == "Calm"
    expect(page.locator("#replay")).to_have_js_property("duration", 2.048)


def test_long_text_is_not_cut_and_a_failure_keeps_the_earlier_audio(page, router):
    open_speech(page, router, "spark")
    page.get_by_label("Seed").fill("7")
    with page.expect_request(re.compile(SPEECH)) as sent:
        speak(page, TEXT)
    assert sent.value.post_data_json["seed"] == 7
    expect(page.locator("#replay")).to_be_visible()

    page.get_by_label("Text to speak").focus()
    page.keyboard.insert_text("word " * 20_000)
    page.get_by_role("button", name="Speak").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "The text is longer than the limit of 100,000"
    )
    expect(page.locator("#replay")).to_be_visible()
    expect(page.locator("#replay")).to_have_js_property("duration", 3.2)


def test_a_file_is_offered_when_its_stream_ends_and_says_what_it_holds(page, router):
    open_speech(page, router, "spark")
    speak(page, TEXT)
    expect(page.locator("#recording-label")).to_contain_text("reference: “This sentence is long")
    expect(page.locator("#cut-off")).to_be_hidden()
    expect(button(page, "Stop")).to_be_focused()  # it is still playing
    expect(button(page, "Speak")).to_be_focused()

    speak(page, f"Another. {TEXT * 100}")
    expect(page.locator("#playback")).to_contain_text("Playing")
    expect(page.get_by_role("link", name="Download")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#recording-label")).to_contain_text("reference: “Another.")
    expect(page.locator("#cut-off")).to_be_visible()
    expect(page.locator("#download")).to_have_attribute("download", re.compile("-cut-off.wav$"))
    expect(button(page, "Speak")).to_be_focused()


def test_a_lost_worker_is_one_failover_and_the_last_one_a_failure(page, cluster):
    def start_worker():
        return replay_speech_worker(cluster, [utterance()], step_s=0.05)

    workers = [start_worker(), start_worker()]
    router = add_reference_voice(cluster.router(workers, "--failover-timeout", 0))
    open_speech(page, router, "spark")
    speak(page, f"{TEXT} " * 100)
    expect(page.locator("#playback")).to_contain_text("Playing")
    busy = wait_until(lambda: next((w for w in workers if engine_load(w) > 1), None))
    busy.kill()
    timeline = page.locator("#requests > li")
    expect(timeline).to_contain_text(re.compile("running.*failover at"))
    expect(timeline.locator(".track").locator(".failover, .lost")).to_have_count(1)

    workers[1 - workers.index(busy)].kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("worker", re.IGNORECASE))
    expect(page.get_by_label("Text to speak")).to_be_visible()
    expect(page.locator("#cut-off")).to_be_visible()


def test_a_restart_is_explained_and_keeps_the_voice(page, cluster):
    worker, port = replay_speech_worker(cluster, [utterance()]), free_port()
    router = add_reference_voice(cluster.router([worker], "--port", port))
    open_speech(page, router, "spark")
    router.kill()
    with paused(worker):
        cluster.router([worker], "--port", port, ready=False)
        expect(page.locator("#speech-status")).to_contain_text("“spark” has no worker")
        expect(page.locator("#voice")).to_have_value("reference")
        relisting = page.expect_response(re.compile(VOICES))
    with relisting:
        expect(page.locator("#speech-status")).to_be_hidden()
    expect(page.locator("#voice option:checked")).to_have_text("reference")
    expect(page.locator("#clone-form")).to_be_visible()


def test_a_field_that_is_wrong_is_named_in_the_pages_own_words(page, router):
    open_speech(page, router, "spark")
    speak(page, " \n")
    expect(page.get_by_role("alert")).to_have_text("Type some text to speak.")
    expect(page.get_by_label("Text to speak")).to_be_focused()
    page.get_by_label("Speed").fill("9")
    expect(page.get_by_role("alert")).to_have_count(0)
    speak(page, TEXT)
    expect(page.get_by_role("alert")).to_have_text("The speed must be from 0.25 to 4.")
    page.locator("#clone-form").get_by_label("Name").fill("you")
    button(page, "Clone").click()
    expect(page.get_by_role("alert")).to_have_text("Choose a recording to clone.")
    expect(page.locator("#requests > li")).to_have_count(0)


def test_a_deleted_built_in_voice_is_explained_and_one_deleted_elsewhere_is_not_replaced(
    page, router, module_cluster
):
    for name in ("echo", "guest"):
        assert call(router, VOICES, {"name": name, "global_codes": REFERENCE_VOICE}).status == 200
    open_speech(page, router, "spark")
    page.locator("#voice").select_option("echo")
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#delete-form")).to_contain_text("It stays listed because it is built in")
    expect(page.locator("#voice")).to_be_focused()

    page.locator("#voice").select_option("guest")
    (module_cluster.folder / "voices" / "guest.json").unlink()
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_role("alert")).to_contain_text("no longer has “guest”")
    expect(page.locator("#voice")).to_have_value("guest")


def test_a_created_voice_is_chosen_and_speaks(page, router):
    open_speech(page, router, "tiny")
    form = page.locator("#design-form")
    form.get_by_label("Name").fill("Zoë & co ")
    form.get_by_label("Gender").select_option("male")
    form.get_by_label("Pitch").select_option("very low")
    with paused(router):
        form.get_by_role("button").click()
        expect(form.get_by_role("status")).to_contain_text("Making")
        page.get_by_label("Text to speak").focus()
    expect(form.get_by_role("status")).to_contain_text("“Zoë & co” is ready")
    expect(page.get_by_label("Text to speak")).to_be_focused()
    expect(page.locator("#voice")).to_have_value("Zoë & co")
    style = get(router, f"{VOICES}/Zo%C3%AB%20&%20co").json()["style"]
    assert (style["gender"], style["pitch"], style["speed"]) == ("male", "very_low", "moderate")

    speak(page, "The tiny model says little. " * 40)
    expect(page.locator("#playback")).to_contain_text("Playing")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#replay")).to_be_visible()


def test_cloning_takes_a_recording_and_explains_a_bad_one(page, router):
    def upload(data):
        file = {"name": "me.wav", "mimeType": "audio/wav", "buffer": data}
        form.get_by_label("Recording").set_input_files(file)
        form.get_by_role("button", name="Clone").click()

    open_speech(page, router, "spark")
    form = page.locator("#clone-form")
    form.get_by_label("Name").fill("me")
    upload(b"not audio")
    expect(form.get_by_role("alert")).to_contain_text("not an audio file")
    upload(to_wav(RECORDING))
    expect(page.locator("#voice")).to_have_value("me")
    assert get(router, f"{VOICES}/me").json()["global_codes"] == VECTORS["ref_global_ids"].tolist()

    expect(form).to_contain_text("“me” is ready")
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#delete-form")).to_have_text("“me” is deleted.")
    expect(form).not_to_contain_text("is ready")


def test_a_voice_damaged_elsewhere_is_shown_as_such_and_can_be_deleted(
    page, router, module_cluster
):
    open_speech(page, router, "spark")
    page.locator("#voice").select_option("verse")
    delete = page.get_by_role("button", name="Delete")
    expect(delete).to_be_disabled()

    file = module_cluster.folder / "voices" / "50% #1.json"
    file.write_text("{")
    page.evaluate("dispatchEvent(new Event('focus'))")  # the user comes back to the window
    page.locator("#voice").select_option(label="50% #1 (unusable)")
    expect(page.get_by_role("alert")).to_contain_text("damaged")

    delete.click()  # with no listener, Playwright answers the question with no
    assert file.exists()
    page.once("dialog", lambda question: question.accept())
    delete.click()
    expect(page.locator("#delete-form")).to_have_text("“50% #1” is deleted.")
    assert not file.exists() and "50%" not in page.locator("#voice").text_content()
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("width", [340, 900, 1280])
def test_no_choice_is_clipped(page, router, width):
    page.set_viewport_size({"width": width, "height": 800})
    open_speech(page, router, "spark")
    spare_px = """select => {
      const given = select.offsetWidth;
      select.style.width = "max-content";
      return given - select.offsetWidth;
    }"""
    for select in page.locator("#design-form select").all():
        assert select.evaluate(spare_px) >= 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
