"""Builds the real Dockerfile with buildah, and runs its images. It needs root, but no registry."""

import json
import shlex
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.deploy.images import IMAGES, environment_of
from tests.support.installs import ROOT, run
from tests.support.processes import Router, free_port, program
from tests.support.valkey import start_valkey

# Debian 12 with Python 3.11 and no compiler, as python:3.11-slim-bookworm is.
BASE_PACKAGES = "ca-certificates,netbase,passwd,python3-pip,python-is-python3"
PIP_SETTINGS = "[global]\nno-index = true\nfind-links = /wheels\nbreak-system-packages = true\n"


class Builder:
    """Stands in for the base image, and for the package indexes with a folder of wheels."""

    def __init__(self, cluster):
        folder = cluster.folder
        self._command = ["buildah", "--root", folder / "images", "--runroot", folder / "state"]
        self._wheels = folder / "wheels"
        cluster.callback(self._buildah, "rm", "--all")
        with ThreadPoolExecutor() as threads:
            download = threads.submit(self._download_wheels)
            self._make_base(folder)
            download.result()

    def build(self, target):
        flags = ["--pull-never", "--layers", "--isolation=chroot", f"--tag={target}"]
        flags += [f"--volume={self._wheels}:/wheels:ro", f"--target={target}"]
        self._buildah("build", *flags, "--file=deploy/Dockerfile", ROOT)

    def unpack(self, target):
        """The root folder of a new container, and the image's settings."""
        root = self._buildah("mount", self._buildah("from", "--pull-never", target))
        return root, json.loads(self._buildah("inspect", "--type=image", target))["OCIv1"]["config"]

    def _buildah(self, *arguments):
        return run(*self._command, *arguments, cwd=ROOT).strip()

    def _download_wheels(self):
        backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
        flags = ["--constraint=constraints.txt", "--only-binary=:all:", "--python-version=3.11"]
        # redis needs async-timeout on Debian's Python 3.11.2, but not on the one that downloads.
        wanted = [".[transformers,speech,redis]", "async-timeout", *backend]
        run(program("pip"), "download", *flags, "--dest", self._wheels, *wanted, cwd=ROOT)

    def _make_base(self, folder):
        archive, pip_settings = folder / "base.tar", folder / "pip.conf"
        run("mmdebstrap", "--variant=minbase", f"--include={BASE_PACKAGES}", "bookworm", archive)
        pip_settings.write_text(PIP_SETTINGS)
        draft = self._buildah("from", "scratch")
        self._buildah("add", draft, archive, "/")
        self._buildah("add", draft, pip_settings, "/etc/")
        self._buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", draft)
        self._buildah("commit", draft, IMAGES["router"].base)


class Container:
    """A Compose service, as its image's user on a read-only root, at free ports of loopback.

    `addresses` stands in for Compose's names, and the folder `models` is seen as /models.
    """

    def __init__(self, cluster, builder, service, models, addresses=None):
        self._root, image = builder.unpack(service["build"]["target"])
        self._user = image["User"]
        self._healthcheck = service["healthcheck"]["test"][1:]
        self._mounts = {"/models": models} | {
            volume["target"]: self._volume(cluster, volume) for volume in service["volumes"]
        }
        self._temporary = [mount.partition(":")[0] for mount in service["tmpfs"]]
        port, self.grpc_port = free_port(), free_port()
        self._env = dict(pair.split("=", 1) for pair in image["Env"]) | environment_of(service)
        self._env |= {
            "TOKENWIRE_HOST": "127.0.0.1",
            "TOKENWIRE_PORT": port,
            "TOKENWIRE_GRPC_PORT": self.grpc_port,
            "TOKENWIRE_METRICS_PORT": 0,
            "TOKENWIRE_URL": f"http://127.0.0.1:{port}",
        }
        if store := self._env.get("TOKENWIRE_STORE"):
            valkey = start_valkey(cluster, "--requirepass", urlsplit(store).password)
            self._env["TOKENWIRE_STORE"] = store.replace("store:6379", f"127.0.0.1:{valkey.port}")
        arguments = [(addresses or {}).get(part, part) for part in service["command"]]
        self.service = cluster.start(self._inside(*image["Entrypoint"], *arguments), Router)

    def exec(self, *command):
        return subprocess.run(self._inside(*command), capture_output=True, timeout=120)

    @property
    def is_healthy(self):
        return self.exec(*self._healthcheck).returncode == 0

    def _volume(self, cluster, volume):
        """As in Docker, a new volume starts as a copy of the image's folder, with its owner."""
        folder = cluster.folder / f"volume-{volume['source']}"
        if not folder.exists():
            run("cp", "--archive", self._root + volume["target"], folder)
        return folder

    def _inside(self, *command):
        root = self._root
        binds = self._mounts | {"/dev": "/dev", "/proc": "/proc", "/sys": "/sys"}
        variables = [f"{name}={value}" for name, value in self._env.items()]
        steps = [
            ["mkdir", "-p", f"{root}/models"],
            ["mount", "--bind", "--read-only", root, root],
            *(["mount", "--rbind", source, root + target] for target, source in binds.items()),
            *(["mount", "--types=tmpfs", "tmpfs", root + target] for target in self._temporary),
            ["exec", "chroot", f"--userspec={self._user}", root, "env", "-i", *variables, *command],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "sh", "-c", script]  # the mounts end with the process
