import pytest

from tests.browser import BROWSER, DRIVER, chromium
from tests.needs import need


@pytest.fixture(scope="module")
def browser():
    need(BROWSER and DRIVER, "needs chromium and chromedriver")
    with chromium() as opened:
        yield opened
