"""What a test needs beyond the base install: skipped without it, unless CI requires everything."""

import os
from importlib.util import find_spec

import pytest


def need(present, reason):
    if present:
        return
    if os.environ.get("CAMSHAFT_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_extra(module, extra):
    need(find_spec(module) is not None, f"needs the extra [{extra}]")
