import base64

import pytest
from playwright.sync_api import expect

from tests.browser.pages import button, send
from tests.support.text import encode
from tests.support.vision import images_shown, picture, seeing_replay_worker
from tokenwire_protos.validation import digest_image

pytestmark = [pytest.mark.external, pytest.mark.browser]

RED, GREEN, BLUE = map(picture, ("red", "green", "blue"))

HAND_OVER = """(target, [how, name, data]) => {
  const transfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (char) => char.charCodeAt(0));
  transfer.items.add(new File([bytes], name, { type: "image/png" }));
  const init = { clipboardData: transfer, dataTransfer: transfer, bubbles: true, cancelable: true };
  target.dispatchEvent(new (how === "paste" ? ClipboardEvent : DragEvent)(how, init));
}"""


@pytest.fixture(scope="module")
def seer(module_cluster):
    return seeing_replay_worker(module_cluster, [encode("A disc.")], name="seeing")


@pytest.fixture(scope="module")
def router(module_cluster, seer):
    return module_cluster.router([seer, module_cluster.replay_worker([[1]], name="text-only")])


def hand_over(page, how, name, data):
    page.get_by_label("Message").evaluate(HAND_OVER, [how, name, base64.b64encode(data).decode()])


def test_pasted_dropped_and_chosen_images_reach_the_worker_in_order(page, router, seer):
    page.goto(router.address)
    with page.expect_file_chooser() as chooser:
        button(page, "Add image").click()
    chooser.value.set_files({"name": "red.png", "mimeType": "image/png", "buffer": RED})
    hand_over(page, "paste", "<b>green</b>.png", GREEN)
    hand_over(page, "drop", "unwanted.png", picture("black"))
    hand_over(page, "drop", "blue.png", BLUE)
    button(page, "Remove unwanted.png").click()
    expect(send(page, "seeing", "What are these?")).to_contain_text("done")
    expect(page.locator("#messages .user img")).to_have_count(3)
    expect(page.locator("#attachments img")).to_have_count(0)

    hand_over(page, "paste", "alone.png", GREEN)
    expect(send(page, "seeing", "")).to_contain_text("alone.pngdone")
    digests = list(map(digest_image, (RED, GREEN, BLUE, GREEN)))
    assert images_shown(seer) == [digests[:3], digests]


def test_an_image_that_cannot_be_sent_is_explained_and_loses_nothing(page, router):
    page.goto(router.address)
    expect(button(page, "Add image")).to_be_visible()
    hand_over(page, "drop", "notes.png", b"not an image")
    expect(page.get_by_role("alert")).to_contain_text("“notes.png” is not a PNG")

    hand_over(page, "paste", "thread.png", picture("red", (1000, 2)))  # the router refuses this one
    expect(send(page, "seeing", "Look")).to_contain_text("Status 400")
    expect(page.locator("#attachments img")).to_have_attribute("alt", "thread.png")

    send(page, "text-only", "Look")
    expect(page.get_by_role("alert")).to_contain_text("“text-only” reads only text")
    expect(button(page, "Add image")).to_be_hidden()
    expect(page.locator("#attachments img")).to_have_count(1)
    expect(page.get_by_label("Message")).to_have_value("Look")
