"""What a container platform does to routers and workers, played on loopback."""

import json
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.cluster.load import nothing_is_lost, write_files
from tests.fleet.proxy import Proxy
from tests.support.clients import grpc_address
from tests.support.processes import Router, program, text_model_folder
from tests.worker.hub import Hub

ROUTER_WITH_SHORT_CONNECTIONS = """
from tokenwire_router.runtime import limits
limits.GRPC_CONNECTION_AGE_S = 1
from tokenwire_router.cli import router
router()
"""
AS_FIRST_PROCESS = ["unshare", "--map-root-user", "--pid", "--fork"]


@pytest.mark.slow
def test_replacing_a_router_behind_a_load_balancer_fails_no_request(cluster):
    files = write_files(cluster.folder / "files", long_s=4, step_s=0.01)
    replay = ["--engine", "replay", "--replay", files / "replay.json"]
    worker = cluster.worker(files, *replay, "--served-name", "chat")
    command = [sys.executable, "-c", ROUTER_WITH_SHORT_CONNECTIONS, "--port", 0, "--grpc-port", 0]
    command += ["--worker", worker.address, "--api-key", "secret"]
    old, new = cluster.start(command, Router), cluster.start(command, Router)
    http = Proxy(cluster, old.wait_ready().address.removeprefix("http://"))
    grpc = Proxy(cluster, grpc_address(old))
    new.wait_ready()

    traffic = [files / "traffic.py", http.address, grpc.address, files / "replies.json"]
    with nothing_is_lost(["env", "TOKENWIRE_API_KEY=secret", sys.executable, *traffic]):
        http.upstream, grpc.upstream = new.address.removeprefix("http://"), grpc_address(new)
        new.find_in_log("grpc:Generate")  # a pod sleeps for long enough
        old.signal(signal.SIGTERM)
        assert old.process.wait(60) == 0
    assert "Traceback" not in old.log


def test_sigterm_stops_a_loading_worker_that_is_its_containers_first_process(cluster):
    if subprocess.run([*AS_FIRST_PROCESS, "true"]).returncode:
        pytest.skip("this user may not make a PID namespace")
    hub = cluster.enter_context(Hub(cluster.folder / "home"))
    hub.push("main", {"config.json": b"{}"})
    is_fetching, may_go_on = threading.Event(), threading.Event()
    cluster.callback(may_go_on.set)
    hub.before_download = lambda: (is_fetching.set(), may_go_on.wait())
    command = [*AS_FIRST_PROCESS, program("tokenwire-worker"), "--model", "org/model", "--port", 0]
    environment = hub.environment | {"HF_HUB_ETAG_TIMEOUT": "300", "HF_HUB_DOWNLOAD_TIMEOUT": "300"}
    container = cluster.start(command, env=environment)
    assert is_fetching.wait(120), container.log

    (worker,) = psutil.Process(container.process.pid).children()
    worker.terminate()
    assert container.process.wait(30) == 128 + signal.SIGTERM


def test_every_line_of_json_logs_is_json(cluster):
    script = cluster.folder / "replay.json"
    script.write_text('{"sequences": [[1]]}')
    flags = ["--model", text_model_folder(), "--engine", "replay", "--port", 0]
    env = {"TOKENWIRE_REPLAY": str(script), "TOKENWIRE_LOG_FORMAT": "json"}
    worker = cluster.start([program("tokenwire-worker"), *flags], env=env)
    serve = cluster.start([program("tokenwire"), "serve", *flags], env=env)
    for service in (worker, cluster.router([worker], env=env), serve):
        announcement = f"Listening on {service.address}"
        assert announcement in [json.loads(line)["message"] for line in service.log.splitlines()]
