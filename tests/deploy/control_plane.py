"""A Kubernetes control plane on loopback. It has no nodes, so pods are created but never run."""

import json
import secrets
import subprocess

import trustme

from tests.support.installs import run
from tests.support.processes import free_port, wait_until

CONTROLLERS = "deployment,replicaset,serviceaccount,horizontalpodautoscaling,disruption"


class ControlPlane:
    def __init__(self, cluster):
        self._cluster = cluster
        self.config = cluster.folder / "kubeconfig"
        self._start_api_server(self._start_etcd())
        cluster.start(
            [
                "kube-controller-manager",
                f"--kubeconfig={self.config}",
                f"--controllers={CONTROLLERS}",
                "--leader-elect=false",
                "--secure-port=0",
            ]
        )

    def kubectl(self, *arguments, **options):
        return run(*self._kubectl, "--warnings-as-errors", *arguments, **options)

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--namespace=tokenwire", "-o=json"))["items"]

    @property
    def _kubectl(self):
        return ["kubectl", f"--kubeconfig={self.config}", f"--cache-dir={self._cluster.folder}"]

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._cluster.start(
            [
                "etcd",
                f"--data-dir={self._cluster.folder / 'etcd'}",
                f"--listen-client-urls={clients}",
                f"--advertise-client-urls={clients}",
                f"--listen-peer-urls={peers}",
                f"--initial-advertise-peer-urls={peers}",
                f"--initial-cluster=default={peers}",
            ]
        )
        return clients

    def _start_api_server(self, etcd):
        folder, port, token = self._cluster.folder, free_port(), secrets.token_hex()
        url = f"https://127.0.0.1:{port}"
        trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._write_config(url, token)
        server = self._cluster.start(
            [
                "kube-apiserver",
                f"--etcd-servers={etcd}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={port}",
                f"--cert-dir={folder}",
                f"--token-auth-file={folder / 'tokens.csv'}",
                f"--service-account-issuer={url}",
                f"--service-account-key-file={folder / 'accounts.key'}",
                f"--service-account-signing-key-file={folder / 'accounts.key'}",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--endpoint-reconciler-type=none",  # it would refuse a loopback address
                "--watch-cache=false",  # conda-forge's etcd is too old for it
            ]
        )

        def is_ready():
            assert server.process.poll() is None, server.log
            probe = subprocess.run([*self._kubectl, "get", "--raw=/readyz"], capture_output=True)
            return probe.returncode == 0

        wait_until(is_ready, 120, "the API server")

    def _write_config(self, url, token):
        authority = str(self._cluster.folder / "apiserver.crt")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "test", "cluster": {"server": url, "certificate-authority": authority}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))
