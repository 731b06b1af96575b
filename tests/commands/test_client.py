"""`say`, `voices` and `status`, run as a user runs them."""

import io
import os
import pty
import re
import signal
import subprocess
import termios
import wave
from contextlib import suppress

import pytest

from tests.support.audio import assert_same_waveform, flac_length, from_pcm, play, to_wav
from tests.support.clients import call, get
from tests.support.processes import free_port, program, wait_until
from tests.support.spark import END_ID
from tests.support.speech import (
    REFERENCE_VOICE,
    SPEECH,
    VECTORS,
    VOICES,
    add_reference_voice,
    replay_speech_worker,
    utterance,
)

SEQUENCES = [utterance(60), utterance(30), [END_ID], [END_ID], [END_ID]]
TWO_SENTENCES = "This is the first sentence of the text, café and all.\nAnd this is the second one."
SAY = ["say", "--voice", "reference", "--seed", "0"]


def tokenwire(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": b""} | options
    command = [program("tokenwire"), *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), timeout=120, **options)


def assert_fails_in_one_line(result, words):
    (line,) = result.stderr.decode().splitlines()
    assert words in line and result.returncode == 1


@pytest.fixture(scope="module")
def worker(module_cluster):
    return replay_speech_worker(module_cluster, SEQUENCES, step_s=0)


@pytest.fixture(scope="module")
def router(module_cluster, worker):
    return add_reference_voice(module_cluster.router([worker], "--lookahead", 67))


@pytest.fixture
def client(router, tmp_path):
    env = {"TOKENWIRE_URL": router.address, "TOKENWIRE_MODEL": "a model that is only served"}
    return lambda *arguments, **options: tokenwire(*arguments, env=env, cwd=tmp_path, **options)


def test_an_argument_a_file_and_a_pipe_give_the_routers_own_wav(router, client, tmp_path):
    body = {"model": "spark", "input": TWO_SENTENCES, "voice": "reference", "seed": 0}
    expected = from_pcm(call(router, SPEECH, body | {"response_format": "pcm"}).body)
    assert len(expected) == (60 + 30) * 480
    (tmp_path / "notepad.txt").write_text(TWO_SENTENCES, "utf-16", newline="\r\n")

    for source, piped in [([TWO_SENTENCES], ""), (["-f", "notepad.txt"], ""), ([], TWO_SENTENCES)]:
        result = client(*SAY, *source, "-o", "out.WAV", input=piped.encode())
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
        with wave.open(io.BytesIO((tmp_path / "out.WAV").read_bytes())) as wav:
            assert wav.getnframes() == len(expected)
            assert_same_waveform(from_pcm(wav.readframes(len(expected))), expected)
        (tmp_path / "out.WAV").unlink()


def test_mp3_goes_to_a_pipe_while_a_terminal_shows_progress(client):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    result = client(*SAY, "Hello", "there.", "-o", "-", stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):
        while piece := output.read(1024):
            shown += piece

    assert len(play(result.stdout, "mp3")) >= 60 * 480
    assert f"Speaking: {len(result.stdout) / 1000:.2f}kB" in shown.decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Hi.", "--seed", 2], "gave no audio at 'Hi.'"),
        (["Hi.", "--model", "other"], "'other' does not exist. This server has: 'spark'"),
        (["Hi.", "--voice", "\x1b[2Jnobody"], "cannot name a voice"),
        (["Hi.", "--speed", 9], "speed"),
        ([], "input is empty"),
        (["caf\udce9"], "surrogates not allowed"),
        (["Hi.", "-f", "old.mp3"], "either TEXT or --file"),
        (["Hi.", "-o", "out.m4b"], "must end in one of .mp3, "),
        (["Hi.", "-o", "nowhere/out.mp3"], "Cannot write nowhere/out.mp3: No such file"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_old_file(client, tmp_path, arguments, cause):
    (tmp_path / "old.mp3").write_text("old")
    assert_fails_in_one_line(client(*SAY, "-o", "old.mp3", *arguments), cause)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"old.mp3": "old"}


def test_voices_lists_stored_and_built_in_ones(client):
    rows = [re.split("  +", line) for line in client("voices").stdout.decode().splitlines()]
    assert rows[0] == ["VOICE", "CREATED", "MODELS"]
    assert ["onyx", "at its first use", "spark"] in rows
    assert any(name == "reference" and date.startswith("20") for name, date, _ in rows)


def test_voices_clones_exports_and_imports(router, client, tmp_path):
    (tmp_path / "me.wav").write_bytes(to_wav(VECTORS["ref_pcm16"] / 32768))
    assert client("voices", "--clone", "Zoë", "-f", "me.wav").returncode == 0
    exported = client("voices", "--export", "Zoë").stdout.decode()
    (tmp_path / "me.json").write_text(exported, "utf-16")  # as PowerShell redirects
    assert client("voices", "--create", "twin", "-f", "me.json").returncode == 0
    twin = get(router, f"{VOICES}/twin").json()
    assert twin["global_codes"] == VECTORS["ref_global_ids"].tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--create", "a"], "either --gender or --file"),
        (["--create", "a", "-f", "-"], "A recording needs --clone"),
        (["--create", "a", "--gender", "male"], "the replay engine"),
        (["--clone", "a", "-f", "-"], "not an audio file"),
        (["--gender", "male"], "--gender goes with --create"),
        (["--export", "a", "--delete", "a"], "only one of"),
    ],
)
def test_voices_says_what_is_wrong(client, arguments, cause):
    assert_fails_in_one_line(client("voices", *arguments, input=b"\xffnot a voice"), cause)


def test_a_text_too_long_for_one_request_gives_one_file(client, tmp_path):
    gap = ("." * 70 + "\n") * 850 + "\n"
    text = f"The first part.\n\n{gap}The second part.\n\n{gap}The third part."
    assert client(*SAY, "-o", "book.flac", input=text.encode()).returncode == 0
    data = (tmp_path / "book.flac").read_bytes()
    assert len(play(data, "flac")) == flac_length(data) == (60 + 30 + 60) * 480 + 2 * 0.7 * 24_000


def test_flac_states_its_length(client, tmp_path):
    assert client(*SAY, "Hello.", "-o", "out.flac").returncode == 0
    assert flac_length((tmp_path / "out.flac").read_bytes()) == 60 * 480


def test_voices_deletes_one_by_its_exact_name(router, client):
    name = "Zoë #1 & 50%"
    assert call(router, VOICES, {"name": name, "global_codes": REFERENCE_VOICE}).status == 200
    assert name in client("voices").stdout.decode()
    assert client("voices", "--delete", name).returncode == 0
    assert name not in client("voices").stdout.decode()
    assert_fails_in_one_line(client("voices", "--delete", name), "does not exist")


def test_status_shows_each_worker_and_fails_unless_ready(cluster):
    worker, absent = cluster.replay_worker([[1]], name="re\x1b[2Jplay"), f"127.0.0.1:{free_port()}"
    router = cluster.router([worker, absent], "--api-key", "second", ready=False).wait_ready()
    status = ["status", "--url", router.address.removeprefix("http://") + "/v1/"]
    assert_fails_in_one_line(tokenwire(*status), "--api-key")

    result = tokenwire(*status, env={"TOKENWIRE_API_KEY": "second,third"})
    rows = {
        line.split()[0]: line.split()[1:] for line in result.stdout.decode().splitlines() if line
    }
    assert rows[worker.address][:5] == ["ready", "re", "[2Jplay", "-", "replay"]
    assert rows[worker.address][6:] == ["0", "of", "16384", "0%"]
    assert rows[absent][:2] == ["is", "down:"] and "refused." in rows[absent]
    assert result.returncode == 0

    worker.kill()
    wait_until(lambda: router.status("/ready") == 503)
    result = tokenwire(*status, "--api-key", "second")
    assert_fails_in_one_line(result, "No worker is ready.")
    assert b"down   re [2Jplay" in result.stdout


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:{free}", "Cannot reach a router at http://127.0.0.1:"),
        ("http://127.0.0.1:port", "Invalid port"),
        ("http://[::1", "is not a valid URL"),
        ("grpc://127.0.0.1:{free}", "is not an http or https URL"),
        ("{router}/elsewhere", "Not Found"),
        ("{router}/health?", "does not answer as a tokenwire router does"),
    ],
)
def test_a_wrong_url_is_one_line(router, url, cause):
    url = url.format(free=free_port(), router=router.address)
    assert_fails_in_one_line(tokenwire("status", "--url", url), cause)


@pytest.mark.slow
def test_a_router_that_dies_leaves_no_half_file(cluster, tmp_path):
    worker = replay_speech_worker(cluster, SEQUENCES, step_s=0)
    router = add_reference_voice(cluster.router([worker]))
    worker.signal(signal.SIGSTOP)
    command = [program("tokenwire"), *SAY, "Hi.", "--url", router.address, "-o", tmp_path / "a.mp3"]
    say = cluster.start(command)
    wait_until(lambda: get(router, "/v1/workers").json()["data"][0]["requests"])
    router.kill()

    assert say.process.wait(30) == 1
    say.find_in_log("^Error: The connection broke")
    assert not list(tmp_path.iterdir())
