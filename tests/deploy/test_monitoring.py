"""A real Prometheus scrapes a real router and its workers, and answers the shipped queries."""

import json
import re
import shutil
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from tests.support.clients import CHAT, call, chat_body, open_request
from tests.support.installs import ROOT, run
from tests.support.processes import free_port, wait_until
from tests.support.spark import spark_checkpoint
from tests.support.speech import REFERENCE_VOICE, SPEECH, VOICES, speech_body, utterance

pytestmark = [pytest.mark.external, pytest.mark.deploy]

MONITORING = ROOT / "deploy/monitoring"
KEY = {"Authorization": "Bearer scrape-key"}


def read(name):
    return yaml.safe_load((MONITORING / name).read_text())


ALERTS = read("alerts.yml")["groups"][0]["rules"]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
(DEMAND,) = read("prometheus-adapter.yml")["rules"]["external"]


@pytest.fixture(scope="module")
def fleet(module_cluster):
    """A router that has served text and speech, and the address of a worker's metrics."""
    start = module_cluster.replay_worker
    text = start([[100] * 5, [100] * 5000], "--metrics-port", 0, step_s=0.05, capacity=2)
    speech = start([utterance(9)], model=spark_checkpoint(), name="spark")
    router = module_cluster.router([text, speech], "--api-key", "scrape-key")
    for path, body in [
        (CHAT, chat_body(stream=True)),
        (VOICES, {"name": "reference", "global_codes": REFERENCE_VOICE}),
        (SPEECH, speech_body()),
    ]:
        assert call(router, path, body, KEY).status == 200
    return router, text.find_in_log(r"Serving metrics on ([\d.:]+)")[1]


@pytest.fixture(scope="module")
def query(module_cluster, fleet):
    """Prometheus runs on the shipped settings, but with addresses in place of Compose's names."""
    router, worker_metrics = fleet
    folder, address = module_cluster.folder, f"127.0.0.1:{free_port()}"
    config = read("prometheus.yml") | {"global": {"scrape_interval": "1s"}}
    targets = [urlsplit(router.address).netloc, worker_metrics]
    for job, target in zip(config["scrape_configs"], targets, strict=True):
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "api-key").write_text("scrape-key")
    shutil.copy(MONITORING / "alerts.yml", folder)
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    server = module_cluster.start(["prometheus", *flags, f"--web.listen-address={address}"])
    server.find_in_log("Server is ready")

    def query(expression):
        form = urlencode({"query": expression}).encode()
        with urllib.request.urlopen(f"http://{address}/api/v1/query", form, 30) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    wait_until(lambda: len(query("sum_over_time(up[1m]) >= 2")) == 2, 60, "two scrapes of each")
    return query


def test_every_metric_that_is_named_exists(query):
    text = "".join(file.read_text() for file in MONITORING.iterdir())
    names = set(re.findall(r"tokenwire_\w+", text)) - {DEMAND["name"]["as"]}
    assert len(names) > 15
    assert not [name for name in names if not query(name)]


def test_every_panel_has_data(query):
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    assert targets
    for expression in (target["expr"] for target in targets):
        assert query(expression.replace("$model", ".*").replace("$__rate_interval", "1m")), (
            expression
        )


def test_demand_counts_a_models_queue_and_what_its_workers_hold(query, fleet, cluster):
    def demand(model):
        return query(DEMAND["metricsQuery"].replace("<<.LabelMatchers>>", f'model="{model}"'))

    for _ in range(5):
        cluster.enter_context(open_request(fleet[0], CHAT, chat_body(seed=1), KEY))
    wait_until(lambda: demand("replay") == [5], what="a demand of five")
    assert query('tokenwire_queued_requests{model="replay"}') == [3]
    assert demand("spark") == [0]


def test_the_shipped_settings_are_valid():
    assert "SUCCESS" in run(
        "promtool", "check", "config", "--syntax-only", MONITORING / "prometheus.yml"
    )


def test_each_alert_fires_on_its_fault_and_not_before():
    cases = Path(__file__).with_name("alert_cases.yml")
    run("promtool", "test", "rules", cases)
    assert all(f'alertname="{rule["alert"]}"' in cases.read_text() for rule in ALERTS)
