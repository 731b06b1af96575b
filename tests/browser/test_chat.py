import json
import os
import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import button, open_tab, send
from tests.support.clients import engine_load, get
from tests.support.processes import free_port, program, text_model_folder, wait_until
from tests.support.realtime import text_worker
from tests.support.text import encode

pytestmark = [pytest.mark.external, pytest.mark.browser]

MARKUP = '<img src="x" onerror="alert(1)"> **안녕** 🎉\n<script>alert(2)</script> &amp; <b>done</b>'
LONG_ANSWER = " ".join(f"word{n}" for n in range(80))
CODE = f"if a < b:\n    print('<i>{'wide ' * 30}</i>')\n\n```\n"
WITH_CODE = f"Call `f(<x>)` so:\n\n````python\n{CODE}````\n\nThat is all."


@pytest.fixture(scope="module")
def router(module_cluster):
    workers = [
        module_cluster.replay_worker([encode(MARKUP)], name="<i>quick</i>", step_s=0.002),
        module_cluster.replay_worker([encode(MARKUP)], name="stuck", prefill_s=3600),
        module_cluster.replay_worker([encode("Once\n") * 2000], name="endless", step_s=0.02),
        module_cluster.replay_worker([encode(WITH_CODE)], name="coder", step_s=0.001),
        text_worker(module_cluster, step_s=0.001),
        module_cluster.replay_worker([encode(" ")], name="silent"),
    ]
    return module_cluster.router(workers, "--heartbeat-interval", 0.2)


def test_a_conversation_stays_text_and_asks_no_other_host(page, router):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(router.address)
    for question in ("<u>Hello</u>", "Again"):
        timeline = send(page, "<i>quick</i>", question)
        expect(timeline).to_contain_text(f"{question}done")

    shown = ["<u>Hello</u>", MARKUP, "Again", MARKUP]
    assert page.locator("#messages").locator(".user, .content").all_text_contents() == shown
    expect(page.locator(".byline")).to_have_text(["<i>quick</i>"] * 2)
    assert page.locator("main").locator("img, script, b, u, .title i").count() == 0
    last_chat = [r for r in requests if r.method == "POST"][-1].post_data_json
    assert [message["content"] for message in last_chat["messages"]] == shown[:3]
    assert all(request.url.startswith(router.address) for request in requests)

    expect(timeline).to_contain_text(re.compile(r"first byte \d.*first token \d"))
    expect(timeline).to_contain_text(f"{len(encode(MARKUP))} tokens in")
    router.find_in_log(timeline.locator("code").text_content())
    page.get_by_role("button", name="New chat").click()
    expect(page.locator("#messages li")).to_have_count(0)


def test_a_wait_shows_heartbeats_and_stop_frees_the_worker(page, router):
    page.goto(router.address)
    timeline = send(page, "stuck", "Hello")
    worker = page.locator("#workers > li", has_text="stuck")
    expect(timeline).to_contain_text(re.compile(r"\d+ heartbeats"))
    expect(worker).to_contain_text("1 of 16384 requests")

    page.get_by_role("button", name="Stop").click()
    expect(timeline).to_contain_text("stopped")
    expect(worker).to_contain_text("0 of 16384 requests")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_refusal_gives_its_reason_and_the_message_back(page, router):
    page.goto(router.address)
    timeline = send(page, "<i>quick</i>", "word " * 9000)
    expect(page.get_by_role("alert")).to_contain_text("8192")
    expect(timeline).to_contain_text(re.compile("failed.*Status 400: .*8192"))
    router.find_in_log(timeline.locator("code").text_content())
    expect(page.get_by_label("Message")).to_have_value("word " * 9000)


def test_a_failover_is_drawn_and_a_lost_router_is_reported(page, cluster):
    workers = [cluster.replay_worker([encode(LONG_ANSWER)], step_s=0.02) for _ in range(2)]
    router = cluster.router(workers)
    page.goto(router.address)
    timeline = send(page, "replay", "Count")
    expect(page.locator(".content")).to_contain_text("word1")
    (busy,) = wait_until(lambda: [worker for worker in workers if engine_load(worker)])
    busy.kill()
    expect(timeline).to_contain_text(re.compile("done.*failover at"))
    expect(page.locator(".content")).to_have_text(LONG_ANSWER)
    expect(page.locator("#workers > li", has_text=busy.address).locator(".state")).to_have_text(
        "down"
    )

    send(page, "replay", "Again")
    expect(page.locator(".content").nth(1)).to_contain_text("word1")
    router.kill()
    errors = [
        "The router cannot be reached.",
        "The connection broke before the reply was complete.",
    ]
    expect(page.get_by_role("alert")).to_have_text(errors)
    expect(page.locator(".remark")).to_have_text("Broke off before its end.")


def test_a_stopped_or_empty_reply_is_marked(page, router):
    page.goto(router.address)
    send(page, "endless", "Tell a story")
    expect(page.locator(".content")).to_contain_text("Once")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".remark")).to_have_text("Stopped.")

    expect(send(page, "silent", "Say nothing")).to_contain_text("1 token in")
    expect(page.locator(".remark")).to_have_text(["Stopped.", "The model gave no answer."])


def test_a_double_click_counts_once_and_spaces_are_not_sent(page, router):
    page.goto(router.address)
    send(page, "stuck", " \n ")
    page.get_by_label("Message").fill("Hello")
    page.get_by_role("button", name="Send").dblclick()
    timelines = page.locator("#requests > li")
    expect(timelines).to_contain_text([re.compile(r"Hellorunning.*\d+ heartbeats")])

    page.get_by_role("button", name="Stop").dblclick(delay=100)
    expect(timelines).to_contain_text(["Hellostopped"])
    assert timelines.count() == 1


def test_with_nothing_to_take_over_no_failover_is_drawn(page, cluster):
    worker = cluster.replay_worker([encode("Once") * 2000], step_s=0.05)
    page.goto(cluster.router([worker], "--failover-timeout", 0.5).address)
    timeline = send(page, "replay", "Tell a story")
    expect(page.locator(".content")).to_contain_text("Once")
    worker.kill()
    expect(timeline).to_contain_text("failed")
    assert "failover at" not in timeline.text_content()
    expect(timeline.locator(".reason")).to_have_text(page.get_by_role("alert").text_content())
    expect(page.locator("#workers .title")).to_have_text("replay")
    expect(page.locator("#chat-model")).to_have_text("replay (no worker)")

    cluster.replay_worker([encode("Hi.")], port=worker.address.rpartition(":")[2])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_router_that_comes_back_clears_the_complaint_and_keeps_the_choice(page, cluster):
    old, new = (cluster.replay_worker([encode("Hi.")], name=name) for name in ("old", "new"))
    port = free_port()
    router = cluster.router([old], "--port", port)
    page.goto(router.address)
    expect(page.locator("#chat-model")).to_have_text("old")
    router.kill()
    send(page, "old", "Hello")
    expect(page.get_by_role("alert")).to_have_text(["The router cannot be reached."] * 2)

    cluster.router([new], "--port", port)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#chat-model option")).to_have_text(["new", "old (no worker)"])
    expect(page.locator("#chat-model")).to_have_value("old")
    expect(page.locator("#chat-status")).to_contain_text("“old” has no worker")
    page.locator("#chat-model").select_option("new")
    expect(page.locator("#chat-model")).to_have_text("new")
    expect(page.locator("#chat-status")).to_be_hidden()


def test_while_serve_loads_the_page_says_so(page, cluster):
    script, port = cluster.folder / "replay.json", free_port()
    os.mkfifo(script)  # the worker loads for as long as nothing is written here
    flags = ["--model", text_model_folder(), "--engine", "replay", "--port", port]
    cluster.start([program("tokenwire"), "serve", *flags], env={"TOKENWIRE_REPLAY": str(script)})
    with script.open("w") as file:
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#chat-status")).to_contain_text(f"Loading {text_model_folder()}")
        page.get_by_role("link", name="Speech").click()
        expect(page.locator("#speech-status")).to_contain_text("Loading")
        expect(page.locator("#no-speech-model")).to_be_hidden()
        json.dump({"sequences": [[1]]}, file)
    expect(page.locator("#no-speech-model")).to_be_visible()


def test_the_page_is_open_and_asks_for_the_key(page, cluster):
    router = cluster.router([cluster.replay_worker([encode("Hi.")])], "--api-key", "secret")
    assert "default-src 'none'" in page.goto(router.address).headers["content-security-policy"]
    assert get(router, "/playground/../cli.py").status == 401
    for key, advice in [("", "Enter"), ("wrong", "does not accept"), ("密", "holds a character")]:
        page.get_by_label("API key").fill(key)
        expect(page.get_by_role("alert")).to_contain_text(advice)
    page.get_by_role("link", name="Speech").click()
    expect(page.locator("#speech-panel")).to_contain_text(
        "once the router answers", use_inner_text=True
    )
    page.get_by_role("link", name="Chat").click()

    page.get_by_label("API key").fill("secret")
    page.reload()
    send(page, "replay", "Hello")
    expect(page.locator(".content")).to_have_text("Hi.")

    page.get_by_label("API key").fill("wrong again")
    send(page, "replay", "Hello")
    expect(page.get_by_role("alert")).to_have_count(2)
    page.get_by_label("API key").fill("secret")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_without_a_model_that_speaks_or_listens_the_page_says_how_to_add_one(page, router):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(router.address)
    expect(send(page, "<i>quick</i>", "unbroken" * 40)).to_contain_text("done")
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    page.get_by_role("link", name="Speech").click()
    expect(page.get_by_text("tokenwire serve --model maya-research/")).to_be_visible()
    expect(page.get_by_role("button", name="Speak")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    open_tab(page, "Talk")
    expect(page.get_by_text("tokenwire serve --model openai/whisper-tiny")).to_be_visible()
    expect(button(page, "Start talking")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_code_is_set_apart_and_scrolls_on_a_phone_and_reasoning_has_a_label(page, router):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(router.address)
    expect(send(page, "coder", "Show me")).to_contain_text("done")
    block = page.locator(".content pre")
    assert block.text_content() == CODE
    assert page.locator(".content p").all_text_contents() == ["Call f(<x>) so:\n", "That is all."]
    expect(page.locator(".content code")).to_have_text("f(<x>)")
    expect(block).to_have_css("font-family", re.compile("monospace"))
    assert block.evaluate("pre => pre.scrollWidth > 2 * pre.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    send(page, "hermes", "Good morning")
    expect(page.locator(".reasoning > *")).to_have_text(["Reasoning", "A greeting."])


def test_any_split_of_a_reply_is_drawn_alike(page, router):
    page.goto(router.address)
    texts = [
        WITH_CODE,
        "1. Run:\n   ~~~\n   a\n     b\n   ~~~\n2. ``x`` `y",
        "```\nopen",
        "\n\n`a`",
    ]
    drawings = page.evaluate(
        """async (texts) => {
          const { Markdown } = await import("./playground/markdown.js");
          return texts.map((text) => [1, 2, 3, 7, text.length].map((size) => {
            const root = document.createElement("div");
            const markdown = new Markdown(root);
            for (let at = 0; at < text.length; at += size) markdown.feed(text.slice(at, at + size));
            markdown.endLine();
            return [...root.children].map((block) => [block.localName, block.textContent]);
          }));
        }""",
        texts,
    )
    assert all(drawing == splits[0] for splits in drawings for drawing in splits)
    assert [splits[0] for splits in drawings[1:]] == [
        [["p", "1. Run:\n"], ["pre", "a\n  b\n"], ["p", "2. ``x`` `y"]],
        [["pre", "open"]],
        [["p", "a"]],
    ]


def test_before_the_first_token_stop_gives_the_question_back_and_new_chat_drops_it(page, router):
    page.goto(router.address)
    message = page.get_by_label("Message")
    expect(send(page, "stuck", "First")).to_contain_text("first byte")
    message.fill("Second")
    button(page, "Stop").click()
    expect(message).to_have_value("First\n\nSecond")

    timeline = send(page, "stuck", "Third")
    expect(timeline).to_contain_text("Thirdrunning")
    button(page, "New chat").click()
    expect(button(page, "Send")).to_be_visible()
    expect(message).to_have_value("")
    expect(page.locator("#messages li")).to_have_count(0)


def test_the_focus_stays_with_the_message_and_the_view_with_the_end(page, router):
    is_at_end = "list => list.scrollHeight - list.scrollTop - list.clientHeight < 2"
    page.goto(router.address)
    message, messages = page.get_by_label("Message"), page.locator("#messages")
    page.locator("#chat-model").select_option("endless")
    message.fill("Tell a story")
    button(page, "Send").press("Enter")
    expect(message).to_be_focused()

    def wait_for_more_lines(count):
        lines = page.locator(".content span")
        expect(lines.nth(lines.count() + count)).to_be_attached()

    open_tab(page, "Speech")
    wait_for_more_lines(40)
    open_tab(page, "Chat")
    wait_for_more_lines(3)
    assert messages.evaluate(is_at_end)
    messages.evaluate("list => list.scrollTop = 0")
    wait_for_more_lines(3)
    assert messages.evaluate("list => list.scrollTop") == 0

    button(page, "Stop").press("Enter")
    expect(button(page, "Send")).to_be_visible()
    expect(message).to_be_focused()
