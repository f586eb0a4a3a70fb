"""One server and one tab for each file of browser tests."""

import pytest
from browsing import PUBLIC, serving


@pytest.fixture(scope="module")
def address(trained_with_regions, tmp_path_factory):
    with serving(trained_with_regions, tmp_path_factory.mktemp("workspace"), **PUBLIC) as found:
        yield found


@pytest.fixture(scope="module")
def tab(browser, address):
    with browser.new_context() as context:
        yield context.new_page()
