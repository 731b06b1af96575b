import json
import stat

import grpc
import pytest

from tests.support.clients import TIMEOUT_S, call, get
from tests.support.realtime import message, speak_requests, speech_stub, talking
from tests.support.speech import REFERENCE_VOICE, SPEECH, VOICES, speech_body
from tests.support.tenants import as_tenant
from tokenwire_protos.v1 import speech_pb2 as pb

pytestmark = pytest.mark.slow

OTHER_VOICE = REFERENCE_VOICE[::-1]


def create(router, tenant, name, codes=REFERENCE_VOICE):
    return call(router, VOICES, {"name": name, "global_codes": codes}, as_tenant(tenant)).status


def export(router, tenant, name):
    return get(router, f"{VOICES}/{name}", as_tenant(tenant))


def delete(router, tenant, name):
    return call(router, f"{VOICES}/{name}", None, as_tenant(tenant), "DELETE")


def ways_to_reach(router, tenant, name):
    """Those in which a tenant can see or use a voice."""
    headers = as_tenant(tenant)
    metadata = tuple(headers.items())
    listed = get(router, VOICES, headers).json()["voices"]
    works = {
        "list": name in [voice["name"] for voice in listed],
        "export": export(router, tenant, name).status == 200,
        "speech": call(router, SPEECH, speech_body(voice=name), headers).status == 200,
    }
    with talking(router, "spark", additional_headers=headers) as talk:
        talk.add(message("Hello."))
        done = talk.respond(audio={"output": {"voice": name}})[-1]
        works["realtime"] = done["response"]["status"] == "completed"
    with speech_stub(router) as stub:
        listed = stub.ListVoices(pb.ListVoicesRequest(), metadata=metadata).voices
        works["ListVoices"] = name in [voice.name for voice in listed]
        requests = iter(speak_requests("Hello.", voice=name))
        try:
            works["Speak"] = bool(list(stub.Speak(requests, TIMEOUT_S, metadata)))
        except grpc.RpcError as error:
            assert error.code() is grpc.StatusCode.NOT_FOUND
    return {way for way, is_open in works.items() if is_open}


EVERY_WAY = {"list", "export", "speech", "realtime", "ListVoices", "Speak"}


def test_a_voice_is_its_tenants_alone_on_every_edge(router):
    assert create(router, "alice", "mine") == 200
    for stranger in ("bob", "default"):
        assert ways_to_reach(router, stranger, "mine") == set()
        assert delete(router, stranger, "mine").status == 404
        assert export(router, stranger, "tenants%2Falice%2Fmine").status == 400
    assert ways_to_reach(router, "alice", "mine") == EVERY_WAY
    assert delete(router, "alice", "mine").status == 200
    assert export(router, "alice", "mine").status == 404


def test_tenants_may_give_their_voices_one_name(router):
    assert create(router, "alice", "me") == create(router, "bob", "me", OTHER_VOICE) == 200
    assert create(router, "alice", "me") == 409
    assert export(router, "alice", "me").json()["global_codes"] == REFERENCE_VOICE
    assert export(router, "bob", "me").json()["global_codes"] == OTHER_VOICE


def test_the_default_tenants_voice_is_everyones_and_only_it_may_delete_that(router):
    assert create(router, "default", "house") == 200
    assert ways_to_reach(router, "bob", "house") == EVERY_WAY
    refusal = delete(router, "bob", "house")
    assert (refusal.status, refusal.error["code"]) == (403, "voice_shared")
    assert delete(router, "default", "house").status == 200
    assert export(router, "bob", "house").status == 404


def test_a_released_file_stays_everyones_and_a_tenant_shadows_it_only_for_itself(
    router, voices_dir
):
    def codes(tenant):
        return export(router, tenant, "released").json()["global_codes"]

    stored = (voices_dir / "released.json").read_bytes()
    assert create(router, "alice", "released") == 200
    assert (codes("alice"), codes("bob")) == (REFERENCE_VOICE, json.loads(stored)["global_codes"])
    assert [delete(router, "alice", "released").status for _ in range(2)] == [200, 403]
    assert codes("alice") == codes("bob")
    assert (voices_dir / "released.json").read_bytes() == stored


def test_only_the_routers_user_can_read_a_new_voice(router, voices_dir):
    assert create(router, "bob", "private") == create(router, "default", "common") == 200
    paths = ("tenants/bob", "tenants/bob/private.json", "common.json")
    modes = [stat.S_IMODE((voices_dir / path).stat().st_mode) for path in paths]
    assert modes == [0o700, 0o600, 0o600]


def test_the_log_says_how_to_reclaim_voices_that_have_no_key(router, voices_dir):
    router.find_in_log(f"{voices_dir}/tenants/gone belong .* 'KEY gone' in the key file")
    assert export(router, "default", "left").status == 404
