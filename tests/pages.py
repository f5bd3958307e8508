"""The report's page in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest

HOSTILE = (
    '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!-- $a$ &lt;'
)
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    """It can reach nothing but 127.0.0.1."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium, on PATH or named by CHROMIUM")
    from playwright.sync_api import sync_playwright

    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*_OFFLINE, rules])


class Report:
    """A page on which each action waits until the page has caught up with it."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        def settled(*arguments, **more):
            result = getattr(self.page, name)(*arguments, **more)
            self.page.wait_for_selector("body:not([aria-busy])", state="attached")
            return result

        return settled

    def key(self, *names):
        for name in names:
            self.page.keyboard.press(name)
            self.page.wait_for_selector("body:not([aria-busy])", state="attached")

    def listed(self):
        texts = self.page.locator("#list > div").all_inner_texts()
        return [text.split("\n")[0].split(" · ")[1] for text in texts]

    def choose(self, name):
        self.click(f"#entry-{self.listed().index(name)}")

    def search(self, text):
        self.fill("#search", text)
        self.key("Enter")

    def place(self):
        """The episode and the turn that are shown."""
        return self.inner_text("#episode .name").split()[1][:-1], int(
            self.inner_text("#turn").split()[1]
        )
