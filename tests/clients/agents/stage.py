"""A router, its workers and an agent, together in a network that has nothing but loopback."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.chat_models import ChatModel
from tests.support.processes import Cluster, Service
from tests.support.replies import END_OF_TURN

HERE = Path(__file__).parent
CLIENTS_PYTHON = HERE.parents[2] / ".venv-clients/bin/python"

HEARTBEAT_S = 0.1
IDLE_LIMIT_S = 4
LONG_PREFILL_S = 6

THOUGHT = "The notes will say."
TOPIC = "the tides of Bergen, " * 12  # long enough for a worker to die in
RESULT = "High water is at noon"
ANSWER = "At noon."

_CALLS = {
    "hermes": '<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
    "qwen-xml": "<tool_call>\n<function=NAME>\nXML</function>\n</tool_call>",
}


class OfflineCluster(Cluster):
    """Its processes reach each other, and nothing else. Nor can the tests reach them."""

    def __init__(self):
        super().__init__()
        script = "ip link set lo up && echo Listening on lo && exec sleep infinity"
        holder = Service(["unshare", "--map-root-user", "--net", "sh", "-c", script])
        self.callback(holder.kill)
        assert holder.address == "lo"
        target = f"--target={holder.process.pid}"
        self._inside = ["nsenter", target, "--user", "--net", "--preserve-credentials"]

    def start(self, command, *args, **options):
        return super().start([*self._inside, *command], *args, **options)

    def run(self, command, home, **env):
        """Gives a client's output. It sees none of the user's settings or keys."""
        done = subprocess.run(
            [*self._inside, *map(str, command)],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": str(home), **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def talk_to(self, command, home, **env):
        """Starts a client like that, with pipes to its input and output."""
        client = subprocess.Popen(
            [*self._inside, *map(str, command)],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": str(home), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(client)
        self.callback(client.kill)
        return client


@dataclass
class Cue:
    """What the model does when its prompt holds `text`: it answers, unless it has a `call`."""

    text: str
    call: tuple = ()
    prefill_s: float = 0
    kills_worker: bool = False


class PublishedModel:
    """A published chat template on the text model's vocabulary, with workers that follow cues."""

    def __init__(self, cluster, source, cues, num_workers):
        marks = json.loads((source / "marks.json").read_text())
        plain = tuple(token["content"] for token in marks["added_tokens"] if not token["special"])
        template = (source / "chat_template.jinja").read_text()
        self.name = source.name
        self._model = ChatModel(template, _CALLS[marks["call_syntax"]], plain)
        self._thought = THOUGHT.join(marks["reasoning"])
        self._folder = self._model.write(cluster.folder / self.name)
        config = self._folder / "config.json"
        context = {"max_position_embeddings": 65536}
        config.write_text(json.dumps(json.loads(config.read_text()) | context))

        sequences = [self._reply(cue) for cue in cues]
        script = self._folder / "replay.json"
        script.write_text(json.dumps({"sequences": sequences, "step_s": 0.01}))
        plays = [
            {
                "text": cue.text,
                "prefill_s": cue.prefill_s,
                "dies_at": cue.kills_worker * (len(ids) - 25),
            }
            for cue, ids in zip(cues, sequences, strict=True)
        ]
        command = [sys.executable, HERE / "cued_worker.py", "--engine", "replay", "--port", 0]
        command += ["--replay", script, "--served-name", self.name]
        env = {"CUES": json.dumps(plays), "TOKENWIRE_MODEL": str(self._folder)}
        self.workers = [cluster.start(command, env=env) for _ in range(num_workers)]

    def _reply(self, cue):
        words = self._model.write_call(*cue.call) if cue.call else ANSWER
        return [*self._model.encode(self._thought + words), END_OF_TURN]

    def requests_with(self, text):
        """What the workers were asked, in order: each `prompt`, and how much was `resumed`."""
        lines = (self._folder / "prompts.jsonl").read_text().splitlines()
        return [asked for asked in map(json.loads, lines) if text in asked["prompt"]]

    def check_tool_turn(self, task, was_killed=False):
        """The client asked twice and no more, and its second prompt went on from its first."""
        first, *moved, second = self.requests_with(task)
        call_begins_at = len(self._model.encode(self._thought))
        assert [asked["resumed"] > call_begins_at for asked in moved] == [True] * was_killed
        assert second["prompt"].startswith(first["prompt"])
        added = second["prompt"].removeprefix(first["prompt"])
        assert added.count(THOUGHT) == 1 and TOPIC in added and RESULT in added, added
