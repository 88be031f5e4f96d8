"""Headless Chromium, driven through its DevTools pipe."""

import json
import os
import shutil
import subprocess
from pathlib import Path

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
TROUBLES = ("Runtime.exceptionThrown", "Page.javascriptDialogOpening", "Log.entryAdded")


class Browser:
    def __init__(self, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"] + ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium listens on descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags, "about:blank"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._unread, self._session, self.events = b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1400, 900)

    def close(self):
        self._process.stdin.close()
        self._process.wait()
        self._process.stdout.close()

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (message := self._receive()):
            pass
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=Path(path).absolute().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert not self.seen(*TROUBLES) and "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def click(self, selector):
        """With the mouse, on the first element that matches."""
        x, y = self.evaluate(
            f"""{{
                const target = document.querySelector({selector!r});
                target.scrollIntoView({{block: "nearest"}});
                const box = target.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2];
            }}"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        # An open dialog would block every later call.
        assert message.get("method") != "Page.javascriptDialogOpening", message
        if "method" in message:
            self.events.append(message)
        return message
