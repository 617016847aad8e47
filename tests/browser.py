"""Chromium, driven by Selenium. Neither downloads anything, nor reports on its use."""

import json
import os
import shutil
from contextlib import contextmanager

os.environ |= {"SE_AVOID_STATS": "true", "SE_OFFLINE": "true"}

from selenium import webdriver

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = (
    "--headless",
    "--no-sandbox",  # which containers lack
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1100,900",
)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With a driver's path given, Selenium Manager never runs.
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        yield browser


def visit(browser, path):
    """What else the page asks for, and what it says on the console, such as a blocked request."""
    for log in ("performance", "browser"):
        browser.get_log(log)
    browser.get(path.as_uri())
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    asked = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
        and event["params"]["documentURL"] == path.as_uri()
    ]
    assert asked[0] == path.as_uri()
    others = [url for url in asked[1:] if not url.startswith("data:")]
    return others + [entry["message"] for entry in browser.get_log("browser")]


def texts(browser, selector):
    """Of the elements that are shown."""
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((x) => x.getClientRects().length).map((x) => x.textContent)"""
    return browser.execute_script(script, selector)
