"""The `cpu` overlay in a new namespace of a real cluster, with replay workers and a client pod."""

import json
import secrets
import shutil
import time
from string import Template

from tests.cluster.load import write_files
from tests.support.installs import ROOT, run

TIMEOUT_S = 600
# Longer than a worker's drain and a router's sleep, so that streams move, and routers drain them.
LONG_STREAM_S = 60


def find_context(cluster_name):
    """Gives kubectl's current context, which must point at the cluster of that name."""
    config = json.loads(run("kubectl", "config", "view", "--minify", "--output=json"))
    actual = config["clusters"][0]["name"]
    if cluster_name != actual:
        raise LookupError(
            f"kubectl points at the cluster {actual!r}. To create and delete pods there, in a "
            f"namespace of their own, run: make test-cluster CLUSTER={actual}"
        )
    return config["current-context"]


def write_overlay(folder, **values):
    """Copies `overlay/` with its variables filled in, and adds the files that it names."""
    shutil.copytree(ROOT / "deploy/kubernetes", folder / "manifests")
    write_files(folder / "files", LONG_STREAM_S, step_s=0.1)
    for file in (ROOT / "tests/cluster/overlay").iterdir():
        text = Template(file.read_text()).substitute(values, token=secrets.token_hex())
        (folder / file.name).write_text(text)


class Namespace:
    """Names its context in every call, so that switching kubectl's meanwhile does no harm."""

    def __init__(self, context):
        self.name = f"tokenwire-test-{secrets.token_hex(4)}"
        self.key = secrets.token_hex()
        self._kubectl = ["kubectl", f"--context={context}", f"--namespace={self.name}"]

    def kubectl(self, *arguments, **options):
        return run(*self._kubectl, *arguments, **options)

    def create(self, folder, image):
        """`image` is the router's. It also holds the replay engine, so every pod runs it."""
        write_overlay(folder, namespace=self.name, image=image, key=self.key)
        self.kubectl("apply", "--kustomize", folder)
        self.kubectl("wait", "pod/client", "--for=condition=Ready", f"--timeout={TIMEOUT_S}s")

    def delete(self):
        self.kubectl("delete", "namespace", self.name, "--ignore-not-found")

    def inside(self, pod, *command):
        return [*self._kubectl, "exec", "--stdin", pod, "--", *command]

    @property
    def traffic(self):
        files = ("/files/traffic.py", "router:8000", "router:50051", "/files/replies.json")
        return self.inside("client", "python", *files)

    def pods(self, kind):
        """The names of the routers or workers, with those that are still shutting down."""
        selector = f"--selector=app.kubernetes.io/name=tokenwire-{kind}"
        return set(self.kubectl("get", "pods", selector, "--output=name").split())

    def scale(self, kind, count):
        bounds = json.dumps({"spec": {"minReplicas": count, "maxReplicas": count}})
        self.kubectl("patch", f"horizontalpodautoscaler/{kind}", "--patch", bounds)

    def settle(self, kind, count):
        """Waits until there are `count` pods, all up to date and available, and gives them."""

        def is_settled():
            deployment = json.loads(self.kubectl("get", f"deployment/{kind}", "--output=json"))
            status = deployment["status"]
            return (
                status.get("observedGeneration") == deployment["metadata"]["generation"]
                and status.get("updatedReplicas") == status.get("availableReplicas") == count
                and len(self.pods(kind)) == count
            )

        self.wait_until(is_settled)
        return self.pods(kind)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, self.kubectl("get", "pods,events")
            time.sleep(2)
