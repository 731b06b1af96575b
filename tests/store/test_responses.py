"""Stored responses through a router, with either store."""

import base64

import pytest

from tests.limits.support import held_bytes
from tests.store.conftest import create, fetch, post, prompt_digest, references, user
from tests.support.agents import ANSWERING, CALLING, THOUGHT
from tests.support.chat_models import FLAT_TOOLS
from tests.support.clients import RESPONSES, open_request
from tests.support.processes import wait_until
from tests.support.tenants import as_tenant
from tests.support.vision import images_shown, picture, seeing_replay_worker
from tokenwire_router.runtime.limits import MAX_BODY_BYTES

CALL = {"model": "hermes", "tools": FLAT_TOOLS, "seed": CALLING}


@pytest.mark.parametrize("stream", [False, True])
def test_ids_give_the_prompt_of_the_whole_history(router, stream):
    first = create(router, **CALL, input="Weather?", instructions="Be brief.", stream=stream)
    calls = [item for item in first["output"] if item["type"] == "function_call"]
    results = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": f"result {n}"}
        for n, call in enumerate(calls)
    ]
    answering = CALL | {"seed": ANSWERING, "stream": stream}
    second = create(router, **answering, input=results, previous_response_id=first["id"])
    assert (second["store"], second["previous_response_id"]) == (True, first["id"])

    def history(of):
        return [user("Weather?"), *of(first), *results, *of(second), user("And?")]

    whole = prompt_digest(router, input=history(lambda response: response["output"]))
    assert prompt_digest(router, input="And?", previous_response_id=second["id"]) == whole
    assert prompt_digest(router, input=history(references)) == whole
    assert (
        prompt_digest(router, input=history(lambda r: [{"id": i["id"]} for i in r["output"]]))
        == whole
    )
    assert prompt_digest(router, input="And?") != whole


def test_a_chain_may_branch_hold_references_and_add_nothing(router):
    first = create(router)
    second = create(router, input=[user("A"), *references(first), user("B")])
    for added in ([user("C")], [user("D")], []):
        whole = [user("A"), *first["output"], user("B"), *second["output"], *added]
        chained = prompt_digest(router, input=added, previous_response_id=second["id"])
        assert chained == prompt_digest(router, input=whole)


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_returned_as_it_was_sent_until_it_is_deleted(router, stream):
    first = create(router, **CALL, stream=stream, metadata={"a": "ø\n"}, max_output_tokens=12)
    second = create(router, previous_response_id=first["id"])
    assert first["status"] == "incomplete" and fetch(router, first["id"]).json() == first

    deleted = fetch(router, first["id"], "DELETE")
    assert deleted.json() == {"id": first["id"], "object": "response", "deleted": True}
    assert_gone(router, first)
    assert post(router, previous_response_id=second["id"]).status == 400


def assert_gone(router, response, tenant="alice"):
    for method in ("GET", "DELETE"):
        assert fetch(router, response["id"], method, tenant).status == 404
    chained = post(router, tenant, previous_response_id=response["id"], stream=True)
    assert (chained.status, chained.error["code"]) == (400, "previous_response_not_found")
    assert "Send the whole history" in chained.error["message"]
    referred = post(router, tenant, input=references(response))
    assert (referred.status, referred.error["param"]) == (404, "input")


def test_another_tenant_finds_nothing(router):
    response = create(router)
    assert_gone(router, response, "bob")
    assert fetch(router, response["id"]).status == 200


def test_store_false_stores_nothing_but_may_read(router):
    response = create(router, store=False, previous_response_id=create(router)["id"])
    assert response["store"] is False
    assert_gone(router, response)


def test_ids_that_were_never_given_are_not_found(router):
    real = create(router)["output"][0]["id"]
    for id_ in (real.replace("msg", "rs"), real[:-1] + "1", real + "0", "", "*", "é" * 9999):
        assert post(router, input=[{"type": "item_reference", "id": id_}]).status == 404
    for id_ in ("resp_", "resp_" + "0" * 24, real, "%00"):
        assert_gone(router, {"id": id_, "output": [{"id": id_ + "x"}]})


def test_an_item_that_the_chain_has_already_is_refused(router):
    first = create(router)
    reply = post(router, input=[*first["output"], user("B")], previous_response_id=first["id"])
    assert reply.status == 400 and "Duplicate item" in reply.error["message"]


def test_a_chain_stays_on_its_worker_whatever_its_instructions(router):
    places = set()
    for opening in range(24):
        response = create(router, model="pair", seed=0, input=f"Session {opening}")
        places.add(place := response["output"][0]["content"][0]["text"])
        fields = {"previous_response_id": response["id"], "instructions": f"Turn 2 of {opening}"}
        assert (
            create(router, model="pair", seed=0, **fields)["output"][0]["content"][0]["text"]
            == place
        )
    assert len(places) == 2


@pytest.mark.slow
def test_an_image_is_shown_again_in_the_next_turn(cluster):
    worker = seeing_replay_worker(cluster, [[100]])
    router = cluster.router([worker])
    url = "data:image/png;base64," + base64.b64encode(picture("red", (64, 64))).decode()
    asked = user([{"type": "input_image", "image_url": url}])
    first = create(router, model="replay", input=[asked])
    create(router, model="replay", previous_response_id=first["id"])
    wait_until(lambda: len(images_shown(worker)) == 2)
    shown, again = images_shown(worker)
    assert len(shown) == 1 and again == shown


def test_ids_load_no_more_than_a_body_may_hold(router):
    # The model never sees this field, so only the limit can refuse it.
    heavy = [user("Hi") | {"padding": "x" * (MAX_BODY_BYTES * 3 // 5)}]
    first = create(router, input=heavy)
    second = create(router, input=heavy, previous_response_id=first["id"])
    reply = post(router, previous_response_id=second["id"])
    assert (reply.status, reply.error["code"]) == (413, "request_too_large")
    assert held_bytes(router, as_tenant("alice")) == 0


def test_an_item_counts_each_time_that_it_is_named(router):
    response = create(router, model="pair", seed=1, max_output_tokens=1500)
    assert post(router, input=references(response) * 16_000).status == 413


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "places"),
    [
        ({}, ["content", "summary"]),
        ({"reasoning": {"summary": "auto"}}, ["summary"]),
        ({"include": ["reasoning.encrypted_content"]}, ["summary"]),
    ],
)
def test_reasoning_is_a_summary_and_also_content_unless_that_is_enough(
    memory_router, stream, fields, places
):
    reply = post(memory_router, **CALL, **fields, stream=stream)
    item = (reply.events[-1]["response"] if stream else reply.json())["output"][0]
    texts = {place: item[place][0]["text"] for place in ("content", "summary") if place in item}
    assert texts == dict.fromkeys(places, THOUGHT) and item["encrypted_content"]
    for place, kind in {"content": "text", "summary": "summary_text"}.items() if stream else ():
        events = [e for e in reply.events if e["type"] == f"response.reasoning_{kind}.delta"]
        assert "".join(event["delta"] for event in events) == texts.get(place, "")


@pytest.mark.slow
def test_a_loaded_history_counts_as_it_is_in_memory(cluster):
    router = cluster.router([cluster.replay_worker([[100] * 1000], step_s=0.05)])
    heavy = [user("Hi") | {"id": "😀" + "x" * 3_000_000}]
    first = create(router, model="replay", input=heavy, max_output_tokens=1)
    body = {"model": "replay", "input": "Hi", "previous_response_id": first["id"], "stream": True}
    with open_request(router, RESPONSES, body) as connection:
        assert connection.getresponse().status == 200
        assert held_bytes(router) == pytest.approx((1 + 4) * 3_000_000, rel=0.1)  # JSON, text
