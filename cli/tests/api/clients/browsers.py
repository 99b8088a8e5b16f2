"""Debian's Chromium and Firefox, and what every page must pass in them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from playwright.sync_api import Error

CHROMIUM = {"executable_path": "/usr/bin/chromium", "args": ["--disable-gpu"]}
# This channel drives a stock Firefox, over WebDriver BiDi.
FIREFOX = {"channel": "moz-firefox", "executable_path": "/usr/bin/firefox-esr"}
PHONE = {"viewport": {"width": 375, "height": 700}}

# It only keeps a failure from hanging.
PATIENCE_MS = int(os.environ.get("REWARM_TEST_PATIENCE", "180")) * 1000
SCREENSHOTS = Path(os.environ.get("REWARM_TEST_SCREENSHOTS", "/var/tmp/rewarm-test-screenshots"))
AXE = Path(__file__).parents[4] / "node_modules/axe-core/axe.min.js"

in_both_browsers = pytest.mark.parametrize("engine", ["chromium", "firefox"])

# The hash of `body {}`, a style that Playwright tries to add for each of Firefox's screenshots.
SCREENSHOT_STYLE = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
# Firefox logs a WebSocket that is refused or cut off as an error, even if the page handles that.
LOST_SOCKET = re.compile("establish a connection to the server at ws:|The connection to ws:.* was interrupted")

REPORT_VIOLATIONS = """if (window === top) addEventListener("securitypolicyviolation", (event) => {
    console.error(`Content policy: ${event.violatedDirective} ${event.blockedURI} ${event.sample} ${event.sourceFile}`);
})"""

SERIOUS_FINDINGS = """async () => {
    const { violations } = await axe.run({ iframes: false, preload: false, resultTypes: ["violations"] });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""

OVERFLOWING = """() => [...document.querySelectorAll("html, nav, main, [data-scroller], .table, dialog[open]")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1)
    .map((each) => `${each.localName}.${each.className} is ${each.scrollWidth} wide in ${each.clientWidth}`)"""


class Browsers:
    """Each is started when it is first needed."""

    def __init__(self, playwright):
        self.playwright = playwright
        self.launched = {}
        # Firefox needs a home that its user owns, and the daemon's may be another user's.
        self.home = TemporaryDirectory()

    def new_context(self, engine, color_scheme="light", **options):
        if engine == "chromium":
            return self.launch("chromium", CHROMIUM).new_context(color_scheme=color_scheme, **options)
        # This Firefox cannot be told a colour scheme over BiDi, so each scheme has a browser of its own.
        preferences = {"layout.css.prefers-color-scheme.content-override": {"dark": 0, "light": 1}[color_scheme]}
        own = {"firefox_user_prefs": preferences, "env": os.environ | {"HOME": self.home.name}}
        return self.launch("firefox", FIREFOX | own).new_context(**options)

    def launch(self, engine, options):
        key = repr(options)
        if key not in self.launched:
            self.launched[key] = getattr(self.playwright, engine).launch(**options)
        return self.launched[key]

    def close(self):
        for browser in self.launched.values():
            browser.close()
        self.home.cleanup()


class Visitor:
    """One test's pages, and the errors on them."""

    def __init__(self, browsers, engine, url):
        self.browsers = browsers
        self.engine = engine
        self.url = url
        self.contexts = []
        self.errors = []

    def open(self, token=None, path="", **options):
        """`options` are those of Playwright's contexts, such as `color_scheme` or `**PHONE`."""
        context = self.browsers.new_context(self.engine, **options)
        self.contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", self.note_error)
        # Firefox reports a breach of the content policy as an error by itself.
        if self.engine == "chromium":
            context.add_init_script(REPORT_VIOLATIONS)
            context.on("console", self.note_violation)
        page = context.new_page()
        page.goto(f"{self.url}/#{path}")
        if token:
            sign_in(page, token)
        return page

    def note_error(self, failure):
        if SCREENSHOT_STYLE not in failure.error.message and not LOST_SOCKET.search(failure.error.message):
            self.errors.append(f"{failure.error.message}\n{failure.error.stack}")

    def note_violation(self, message):
        if message.text.startswith("Content policy:"):
            self.errors.append(message.text)

    def close(self, keep_as):
        """With `keep_as`, it first saves a picture of each page."""
        pages = [page for context in self.contexts for page in context.pages]
        for number, page in enumerate(pages if keep_as else []):
            with suppress(Error):
                screenshot(page, f"failed-{keep_as}-{number}")
        for context in self.contexts:
            context.close()


def sign_in(page, token):
    page.get_by_label("token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("navigation", name="Sections").wait_for()


def sign_out(page):
    page.get_by_role("button", name="Account:").click()
    press(page, "Sign out")
    page.get_by_role("heading", name="Sign in to rewarm").wait_for()


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).last.click()


def screenshot(page, name):
    # Hiding the caret takes an inline style, which the content policy forbids.
    page.screenshot(path=SCREENSHOTS / (re.sub(r"[^\w.]+", "-", name) + ".png"), caret="initial")


def faults_of(page, name):
    """Saves a picture of the page. Returns what axe-core finds serious on it, and what overflows sideways."""
    screenshot(page, name)
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {AXE.read_text()} }}")
    return [f"{name}: {fault}" for fault in page.evaluate(OVERFLOWING) + page.evaluate(SERIOUS_FINDINGS)]


def inspect(page, name):
    """Fails if the page has any such fault."""
    faults = faults_of(page, name)
    assert not faults, "\n".join(faults)
