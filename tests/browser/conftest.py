import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.pages import REMOTE_HOST

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def microphone(tmp_path_factory):
    """A WAV file, which the browser reads whenever a page opens the microphone, and repeats."""
    return tmp_path_factory.mktemp("browser") / "microphone.wav"


@pytest.fixture(scope="package")
def browser(microphone):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.exit("These tests need chromium or google-chrome on the PATH.", returncode=1)
    flags = [
        "--disable-quic",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {REMOTE_HOST} 127.0.0.1",
        "--deny-permission-prompts",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, or if the page's own policy has to block something."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults
