"""Driving real Chromium, and JupyterLab as `make lab` starts it, without leaving this machine."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
_NAMES = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
NO_CHROMIUM = "needs Chromium: install it, or set CHROMIUM to its path"
WITH_SLIDERS = ".jp-OutputArea:has(.widget-vbox)"  # a cell's outputs: the sliders, and the picture


@contextmanager
def open_page():
    """A page that reaches only files and loopback. ``page.refused`` lists its other requests."""
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    local = ("http://127.0.0.1:", "file:", "blob:", "data:", "about:")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(300_000)
        page.refused = []
        page.on("request", lambda r: r.url.startswith(local) or page.refused.append(r.url))
        yield page
        browser.close()


def copy_project(folder):
    """Put what `make lab` needs, apart from notebooks, in a scratch folder."""
    (folder / "notebooks").mkdir(parents=True)
    for name in ("Makefile", "notebooks/jupytext.toml"):
        shutil.copy(ROOT / name, folder / name)
    (folder / ".venv").symlink_to(sys.prefix)
    return folder / "notebooks"


@contextmanager
def make_lab(folder):
    """Run `make lab` with private settings. Yield a function from a notebook to its address."""
    home, token = folder / "jupyter", secrets.token_hex()
    settings = {
        "jupyter_server_config.json": {
            "ServerApp": {"ip": "127.0.0.1", "port": 0, "allow_root": True},
            "IdentityProvider": {"token": token},
            "LabApp": {
                "open_browser": False,
                "news_url": None,
                "extension_manager": "readonly",
                "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            },
        },
        # Keep cells that are off the screen in the page, so that they can be found.
        "lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings": {
            "windowingMode": "none"
        },
        "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings": {
            "fetchNews": "false"
        },
    }
    for name, content in settings.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(content))
    private = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    with (log := folder / "lab.log").open("w") as output:
        server = subprocess.Popen(
            ["make", "lab"], cwd=folder, env=os.environ | dict.fromkeys(private, str(home)),
            stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0,
        )  # fmt: skip
    try:
        until(lambda: server.poll() is not None or "is running at" in log.read_text())
        assert server.poll() is None, log.read_text()
        port = json.loads(next(home.glob("jpserver-*.json")).read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/notebooks/{name}?reset&token={token}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait(30)
        until(lambda: not any(home.glob("jpserver-*.json")))


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def run_all_cells(page, address):
    """Open a notebook, run it, and fail on any error that it shows."""
    page.goto(address)
    page.get_by_text("(ipykernel) | Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    last = page.locator(".jp-CodeCell .jp-InputPrompt").last.filter(has_text=re.compile(r"\d"))
    errors = page.locator(".jp-OutputArea").filter(has_text="Traceback")
    last.or_(errors).first.wait_for()
    assert not errors.count(), errors.first.inner_text()


def move_slider(page, output, slider, key):
    """Press a key on a slider. Return the seconds until the output's new picture has loaded."""
    slider.scroll_into_view_if_needed()
    slider.focus()
    output.evaluate(
        """output => { window.answered = new Promise((resolve, reject) => {
            let pressed;
            const once = {once: true, capture: true};
            addEventListener("keydown", () => pressed = performance.now(), once);
            output.addEventListener("load", () => resolve(performance.now() - pressed), once);
            setTimeout(() => reject(new Error("the picture did not change")), 60000);
        }) }"""
    )
    page.keyboard.press(key)
    return page.evaluate("window.answered") / 1000


def inward_key(slider):
    """The arrow key that moves a slider away from its nearer end."""
    low, now, high = (float(slider.get_attribute(f"aria-value{x}")) for x in ("min", "now", "max"))
    return "ArrowLeft" if now > (low + high) / 2 else "ArrowRight"
