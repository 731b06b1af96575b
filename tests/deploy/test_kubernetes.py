import operator
import os
import shutil
from collections import Counter
from functools import cache
from itertools import pairwise

import pytest
import redis
import yaml

from tests.cluster.namespace import write_overlay
from tests.deploy.control_plane import ControlPlane
from tests.deploy.images import IMAGES
from tests.support.installs import ROOT, VERSION, run
from tests.support.processes import START_TIMEOUT_S, free_port, program, wait_until
from tests.support.valkey import start_valkey
from tokenwire_router.runtime.limits import GRPC_CONNECTION_AGE_S

pytestmark = [pytest.mark.external, pytest.mark.deploy]

DNS_CACHE_S = 30  # in the usual Corefile
MANIFESTS = ROOT / "deploy/kubernetes"
OVERLAYS = sorted((MANIFESTS / "overlays").iterdir())
each_overlay = pytest.mark.parametrize("overlay", OVERLAYS, ids=lambda path: path.name)


@cache
def render(folder):
    return list(yaml.safe_load_all(run("kubectl", "kustomize", folder)))


def specs(folder, kind):
    return {
        item["metadata"]["name"]: item["spec"] for item in render(folder) if item["kind"] == kind
    }


class Pod:
    """A Deployment's pod, with the settings that its real command makes of it."""

    def __init__(self, deployment):
        self.labels = deployment["template"]["metadata"]["labels"]
        self.spec = deployment["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        self.target, self.tag = self.container["image"].removeprefix("tokenwire-").split(":")
        self.num_gpus = self.container["resources"]["limits"].get("nvidia.com/gpu", 0)
        env = {variable["name"]: self._value(variable) for variable in self.container["env"]}
        self.key_file = env.pop("TOKENWIRE_API_KEY_FILE", None)  # it exists only in the pod
        self.settings = IMAGES[self.target].parse(self.container.get("args", []), env)

    def _value(self, variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": secret}}:
                return f"{secret['name']}/{secret['key']}"
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                return self.labels[path.split("'")[1]]
            case {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}:
                return self.container["resources"]["requests"]["cpu"]
        return variable["value"]

    @property
    def startup_s(self):
        probe = self.container["startupProbe"]
        return probe["periodSeconds"] * probe["failureThreshold"]

    def matches(self, labels):
        return labels.items() <= self.labels.items()


def pods_of(overlay):
    return {name: Pod(spec) for name, spec in specs(overlay, "Deployment").items()}


@pytest.fixture(scope="module")
def control_plane(module_cluster):
    control_plane = ControlPlane(module_cluster)
    control_plane.kubectl("apply", "-f", MANIFESTS / "base/namespace.yaml")
    return control_plane


@each_overlay
def test_the_api_server_accepts_it_without_a_warning(control_plane, overlay):
    accepted = control_plane.kubectl("apply", "--dry-run=server", "-k", overlay)
    assert len(accepted.splitlines()) == len(render(overlay))
    assert {item["metadata"].get("namespace") for item in render(overlay)[1:]} == {"tokenwire"}


def test_the_api_server_does_object_to_an_unrestricted_pod(control_plane):
    loose = yaml.safe_dump_all(render(OVERLAYS[0])).replace("runAsNonRoot: true", "runAsUser: 0")
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        control_plane.kubectl("apply", "--dry-run=server", "-f", "-", input=loose)


def test_the_api_server_accepts_the_overlay_of_the_cluster_test(control_plane, tmp_path):
    write_overlay(tmp_path, namespace="tokenwire", image="tokenwire-router:test", key="secret")
    wait_until(lambda: control_plane.get("serviceaccounts"), 120)  # a bare pod needs one
    assert "pod/client" in control_plane.kubectl("apply", "--dry-run=server", "-k", tmp_path)


@pytest.mark.parametrize("name", ["", "another"])
def test_the_cluster_test_touches_no_cluster_that_it_was_not_told(control_plane, name):
    env = {"KUBECONFIG": str(control_plane.config), "CLUSTER": name}
    with pytest.raises(AssertionError, match="make test-cluster CLUSTER=test"):
        run(program("pytest"), "-m", "cluster", "tests/cluster", env=env, cwd=ROOT)
    assert "tokenwire-test" not in control_plane.kubectl("get", "namespaces")


def test_controllers_create_two_pods_of_each_kind_and_budget_them(control_plane):
    def budgeted():
        return [budget["status"]["expectedPods"] for budget in control_plane.get("pdb")]

    control_plane.kubectl("apply", "-k", MANIFESTS / "overlays/speech")
    wait_until(lambda: budgeted() == [2, 2, 2], 120, "each budget to cover two pods")
    pods = [pod["metadata"] for pod in control_plane.get("pods")]
    models = Counter(pod["labels"].get("model") for pod in pods if pod["name"] != "store-0")
    assert models == {None: 2, "chat": 2, "speech": 2}


@each_overlay
def test_ports_probes_and_grace_periods_fit_the_commands(overlay):
    for pod in pods_of(overlay).values():
        assert (pod.tag, pod.settings["host"]) == (VERSION, "0.0.0.0")
        second_port = pod.settings["grpc_port" if "http" in pod.ports else "metrics_port"]
        assert set(pod.ports.values()) == {pod.settings["port"], second_port}
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            port = (pod.container[name].get("grpc") or pod.container[name]["httpGet"])["port"]
            assert pod.ports.get(port, port) == pod.settings["port"]
        lifecycle = pod.container.get("lifecycle")
        sleep_s = lifecycle["preStop"]["sleep"]["seconds"] if lifecycle else 0
        assert pod.spec["terminationGracePeriodSeconds"] > sleep_s + pod.settings["drain_timeout"]


@each_overlay
def test_routers_find_every_worker_and_each_model_scales_on_its_own_demand(overlay):
    workers, services = pods_of(overlay), specs(overlay, "Service")
    router = workers.pop("router")
    assert router.matches(services["router"]["selector"]) and router.key_file
    assert not router.matches(services["workers"]["selector"])
    for name, worker in workers.items():
        assert worker.matches(services["workers"]["selector"])
        assert worker.matches(
            specs(overlay, "NetworkPolicy")["workers"]["podSelector"]["matchLabels"]
        )
        assert router.settings["worker"] == (f"workers:{worker.settings['port']}",)
        assert router.settings["link_token"] == worker.settings["link_token"] is not None

        autoscaler = specs(overlay, "HorizontalPodAutoscaler")[name]
        selector = autoscaler["metrics"][0]["external"]["metric"]["selector"]
        assert autoscaler["scaleTargetRef"]["name"] == name
        assert selector["matchLabels"] == {"model": worker.settings["served_name"][0]}


@each_overlay
def test_routers_and_nothing_else_reach_the_store_with_its_password(overlay):
    store = specs(overlay, "StatefulSet")["store"]["template"]
    (valkey,), labels = store["spec"]["containers"], store["metadata"]["labels"]
    service, policy = (specs(overlay, kind)["store"] for kind in ("Service", "NetworkPolicy"))
    assert service["selector"] == policy["podSelector"]["matchLabels"] == labels
    allowed = policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"]
    pods = pods_of(overlay)
    assert [name for name, pod in pods.items() if pod.matches(allowed)] == ["router"]

    port, env = service["ports"][0]["port"], pods["router"].container["env"]
    assert pods["router"].settings["store"] == f"redis://:$(STORE_PASSWORD)@store:{port}"
    names = [variable["name"] for variable in env]
    defined_before = env[: names.index("TOKENWIRE_STORE")]
    assert valkey["env"][0] | {"name": "STORE_PASSWORD"} in defined_before


def test_valkey_takes_the_stores_arguments(cluster):
    pod = specs(OVERLAYS[0], "StatefulSet")["store"]["template"]["spec"]
    valkey = start_valkey(cluster, *pod["containers"][0]["args"])
    with redis.Redis("127.0.0.1", valkey.port, password="$(PASSWORD)") as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "volatile-ttl"}


@each_overlay
def test_a_first_rollout_waits_for_the_slowest_worker(overlay):
    pods, deployments = pods_of(overlay), specs(overlay, "Deployment")
    for name, pod in pods.items():
        assert deployments[name]["progressDeadlineSeconds"] > pod.startup_s
    router = pods.pop("router")
    assert all(router.startup_s > worker.startup_s for worker in pods.values())


@each_overlay
def test_a_rollout_waits_for_dns_and_for_grpc_clients_but_not_for_a_hung_pod(overlay):
    pods, deployments = pods_of(overlay), specs(overlay, "Deployment")
    for pod in pods.values():
        assert pod.container["livenessProbe"]["terminationGracePeriodSeconds"] <= 15
    sleep_s = pods.pop("router").container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert sleep_s >= GRPC_CONNECTION_AGE_S * 1.1 + 5  # gRPC adds up to a tenth
    assert all(deployments[name]["minReadySeconds"] > DNS_CACHE_S for name in pods)


@each_overlay
def test_the_key_file_is_in_a_volume_that_follows_its_secrets(overlay):
    router = pods_of(overlay)["router"]
    folder, name = router.key_file.rsplit("/", 1)
    (mount,) = (m for m in router.container["volumeMounts"] if m["mountPath"] == folder)
    (volume,) = (v for v in router.spec["volumes"] if v["name"] == mount["name"])
    first, *_ = volume["projected"]["sources"]
    assert "subPath" not in mount and first["secret"]["items"] == [{"key": "api-key", "path": name}]


@each_overlay
def test_audio_models_get_a_router_with_the_speech_extra_and_allow_commercial_use(overlay):
    workers = pods_of(overlay)
    router = workers.pop("router")
    assert router.target.startswith("router-speech") == (len(workers) > 1)
    assert not [name for name, pod in workers.items() if "Spark-TTS" in pod.settings["model"]]


def test_a_router_joins_its_service_with_a_worker_and_stays_without_one(cluster):
    container = pods_of(OVERLAYS[0])["router"].container
    startup, *later = (
        container[f"{name}Probe"]["httpGet"]["path"]
        for name in ("startup", "readiness", "liveness")
    )
    port = free_port()
    router = cluster.router([f"127.0.0.1:{port}"], ready=False)
    assert router.status(startup) == 503
    worker = cluster.replay_worker([[1]], port=port)
    wait_until(lambda: router.status(startup) == 200, START_TIMEOUT_S)

    worker.kill()
    wait_until(lambda: router.status(startup) == 503)
    assert [router.status(path) for path in later] == [200, 200]


@each_overlay
def test_the_routers_service_offers_http_and_grpc(overlay):
    router = pods_of(overlay)["router"]
    offered = [router.ports[p["targetPort"]] for p in specs(overlay, "Service")["router"]["ports"]]
    assert offered == [router.settings["port"], router.settings["grpc_port"]]


@each_overlay
def test_pods_ask_for_the_gpus_that_they_use(overlay):
    for pod in pods_of(overlay).values():
        arguments = dict(pairwise(pod.settings.get("vllm_arguments", [])))
        num_used = int(arguments.get("--tensor-parallel-size", pod.target.endswith("-gpu")))
        tolerated = [toleration["key"] for toleration in pod.spec.get("tolerations", [])]
        assert pod.num_gpus == num_used and ("nvidia.com/gpu" in tolerated) == bool(num_used)


@each_overlay
def test_the_manual_gives_the_totals_that_it_asks_for(overlay):
    autoscalers, cells = specs(overlay, "HorizontalPodAutoscaler"), []
    for resource in ("cpu", "memory", "ephemeral-storage", "nvidia.com/gpu"):
        least = most = 0
        for name, pod in pods_of(overlay).items():
            asked = pod.container["resources"]["requests"] | {"nvidia.com/gpu": pod.num_gpus}
            amount = int(str(asked[resource]).removesuffix("Gi"))
            least += amount * autoscalers[name]["minReplicas"]
            most += amount * autoscalers[name]["maxReplicas"]
        cells.append(f"{least} to {most}" if most else "0")
    row = f"| `{overlay.name}` | {' | '.join(cells)} |"
    assert row in (ROOT / "docs/deployment.md").read_text().splitlines()


def test_speech_routers_decode_on_a_gpu_and_scale_with_their_workers():
    def streams(name):
        """How many it is meant to hold at its smallest and at its largest."""
        autoscaler = specs(overlay, "HorizontalPodAutoscaler")[name]
        (demand,) = (m["external"] for m in autoscaler["metrics"] if "external" in m)
        assert demand["metric"]["selector"]["matchLabels"] == {"model": "speech"}
        each = int(demand["target"]["averageValue"])
        return each * autoscaler["minReplicas"], each * autoscaler["maxReplicas"]

    overlay = MANIFESTS / "overlays/speech"
    assert pods_of(overlay)["router"].settings["codec_device"] == "cuda"
    assert all(map(operator.ge, streams("router"), streams("speech-worker")))


def test_speech_routers_keep_voices_on_the_shared_volume():
    router = pods_of(MANIFESTS / "overlays/speech")["router"]
    mounts = {mount["name"]: mount["mountPath"] for mount in router.container["volumeMounts"]}
    (shared,) = (v["name"] for v in router.spec["volumes"] if "persistentVolumeClaim" in v)
    assert mounts[shared] == str(router.settings["voices_dir"])


def test_the_optional_components_render_onto_an_overlay(tmp_path):
    manifests = os.path.relpath(MANIFESTS, tmp_path)
    components = [f"{manifests}/components/{name}" for name in ("gateway", "monitoring")]
    kustomization = {"resources": [f"{manifests}/overlays/gpu"], "components": components}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))

    (rule,) = specs(tmp_path, "HTTPRoute")["router"]["rules"]
    (backend,) = rule["backendRefs"]
    assert rule["timeouts"] == {"request": "0s"}
    assert backend["port"] == specs(tmp_path, "Service")[backend["name"]]["ports"][0]["port"]
    for name, pod in pods_of(tmp_path).items():
        monitor = specs(tmp_path, "PodMonitor")[name]
        assert pod.matches(monitor["selector"]["matchLabels"])
        assert monitor["podMetricsEndpoints"][0]["port"] in pod.ports


def test_a_patch_can_append_to_the_arguments_of_any_pod(tmp_path):
    shutil.copytree(MANIFESTS, tmp_path / "ours")
    path = "/spec/template/spec/containers/0/args/-"
    patch = yaml.safe_dump([{"op": "add", "path": path, "value": "--stall-timeout=9"}])
    patches = [{"target": {"kind": "Deployment"}, "patch": patch}]
    theirs = {"resources": ["ours/overlays/speech"], "patches": patches}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(theirs))
    assert [pod.settings["stall_timeout"] for pod in pods_of(tmp_path).values()] == [9] * 3
