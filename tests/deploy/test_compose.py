"""The Compose file, read against the real commands. `make test-images` runs its services."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.deploy.images import IMAGES, compose_services, environment_of
from tests.support.installs import ROOT
from tests.support.valkey import start_valkey
from tokenwire_common.commands import StartupError
from tokenwire_router.store.base import Record
from tokenwire_router.store.shared import RedisStore

pytestmark = [pytest.mark.external, pytest.mark.deploy]


@pytest.fixture(scope="module")
def services():
    return compose_services()


def settings_of(service):
    return IMAGES[service["build"]["target"]].parse(service["command"], environment_of(service))


def test_images_are_pinned_and_not_root(services):
    pulled = [service["image"] for service in services.values() if "image" in service]
    for name in [*pulled, *(image.base for image in IMAGES.values())]:
        assert re.search(r":v?\d+\.\d+\.\d+", name)
    assert {image.user for image in IMAGES.values()} == {"2000:0"}


def test_the_gpu_router_finds_the_driver_where_gke_mounts_it():
    folders = IMAGES["router-speech-gpu"].env.get("LD_LIBRARY_PATH", "").split(":")
    assert {"/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"} <= set(folders)


def test_the_vllm_extra_admits_the_release_in_the_gpu_image():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = map(Requirement, project["optional-dependencies"]["vllm"])
    (vllm,) = (requirement for requirement in extra if requirement.name == "vllm")
    assert IMAGES["worker-gpu"].base.partition(":v")[2] in vllm.specifier


def test_services_parse_find_each_other_and_have_time_to_drain(services):
    listening, dialled = set(), set()
    for service in (service for service in services.values() if "build" in service):
        settings = settings_of(service)
        minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups(
            0
        )
        assert 60 * int(minutes) + int(seconds) > settings["drain_timeout"]
        assert settings["host"] == "0.0.0.0"
        published = {port["target"] for port in service.get("ports", [])}
        is_router = "worker" in settings
        assert published == ({settings["port"], settings["grpc_port"]} if is_router else set())
        assert int(service["environment"]["OMP_NUM_THREADS"]) == 2
        listening |= {f"{a}:{settings['port']}" for a in service["networks"]["default"]["aliases"]}
        dialled |= set(settings.get("worker", []))
    assert dialled == listening - {"routers:8000"}


@pytest.mark.parametrize("key", [None, "c2VjcmV0=="])
def test_the_key_also_guards_the_link_and_only_its_absence_opens_anything(key):
    services = compose_services(**{} if key is None else {"TOKENWIRE_API_KEY": key})
    for service in (service for service in services.values() if "build" in service):
        settings = settings_of(service)
        assert (settings["link_token"], settings["no_auth"]) == (key, key is None)


@pytest.mark.parametrize("key", [None, "c2V/cm+V0=="])
async def test_routers_know_the_password_of_the_store(cluster, key):
    services = compose_services(**{} if key is None else {"TOKENWIRE_API_KEY": key})
    program, *arguments = services["store"]["command"]
    valkey = start_valkey(cluster, *arguments)
    (url,) = {settings_of(each)["store"] for name, each in services.items() if "router" in name}
    assert program == "valkey-server" and (not key or key in arguments)
    store = RedisStore(url.replace("@store:6379", f"@127.0.0.1:{valkey.port}"))
    assert await store.save("default", "resp_1", Record("", b"", b"{}", b"[]", b"[]"), [])


def test_an_empty_key_starts_nothing():
    for service in compose_services(TOKENWIRE_API_KEY="").values():
        if "build" in service:
            with pytest.raises(StartupError, match="is set, but empty"):
                settings_of(service)


def test_each_profile_with_an_audio_model_has_a_router_that_can_serve_it(services):
    routers = [s for s in services.values() if "speech-workers:50051" in (s["command"] or [])]
    assert all(router["build"]["target"].startswith("router-speech") for router in routers)
    profiles = {profile for router in routers for profile in router["profiles"]}
    workers = [s for s in services.values() if "speech-workers" in str(s["networks"])]
    assert profiles == {profile for worker in workers for profile in worker["profiles"]}


def test_no_default_model_forbids_commercial_use(services):
    assert not [s for s in services.values() if "Spark-TTS" in str(s["command"])]


def test_mounted_files_exist_and_ports_are_local(services):
    for service in services.values():
        assert all(
            (ROOT / v["source"]).is_file() for v in service["volumes"] if v["type"] == "bind"
        )
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))


def test_all_profiles_can_publish_their_ports_together(services):
    ports = [port["published"] for each in services.values() for port in each.get("ports", [])]
    assert len(ports) == len(set(ports))


def test_exactly_the_gpu_images_are_given_a_gpu(services):
    for service in (service for service in services.values() if "build" in service):
        reserved = service.get("deploy", {}).get("resources", {}).get("reservations", {})
        assert ("devices" in reserved) == service["build"]["target"].endswith("-gpu")
