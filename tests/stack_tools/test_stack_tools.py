"""Stacks of the languages, and in the browser, that take too long to install for every run."""

import os
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from harness import SOURCE, Unavailable, need_program, run, workload
from harness.stacks import Sampling, compiled, listed
from harness.unpacked import made_once


@pytest.fixture
def place(cgroups, daemon):
    return listed(cgroups.child("a"), daemon)


def test_names_of_rust_are_demangled(bed, place):
    place.spawn(compiled("services/ledger.rs", need_program("rustc"), "-O")).ready()
    cpu = Sampling(bed, place.subject).cpu
    assert cpu.share(r"^ledger;_*clone3?;start_thread;<?std::.*;ledger::bank::settle;"
                     r"<ledger::bank::Ledger<\[u64: 2\]> as ledger::bank::Book>::post") > 0.9


def new_python():
    """Debian 12 has 3.11, so conda-forge's stands in where micromamba can fetch it."""
    for minor in range(20, 11, -1):
        found = shutil.which(f"python3.{minor}")
        if found and run(found, "--version", check=False).returncode == 0:
            return found
    if not shutil.which("micromamba"):
        raise Unavailable("there is no Python 3.12 or later, and no micromamba to get one")
    return made_once("python3.12", lambda folder: run(
        "micromamba", "create", "--yes", "--prefix", folder / "env", "--channel", "conda-forge",
        "python=3.12", timeout=600)) / "env/bin/python3.12"


def test_python_is_named_by_its_map(bed, place):
    program = shutil.copy(SOURCE / "tests/services/ledger.py", bed.folder())
    process = place.spawn(new_python(), "-X", "perf", program).ready()
    bed.defer(os.unlink, f"/tmp/perf-{process.pid}.map")
    cpu = Sampling(bed, place.subject).cpu
    assert cpu.share(r"^python3[^;]*;[^[].*;py::<module>:.*;py::settle:.*;py::post:") > 0.8
    assert cpu.share(r"\[truncated\]") < 0.02


@pytest.fixture
def browser(bed):
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    for flag in ("headless", "disable-gpu", "disable-background-networking", "no-first-run",
                 "disable-component-update", "disable-sync", "window-size=1200,700",
                 "host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={bed.folder()}",
                 *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    service = webdriver.chrome.service.Service(need_program("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as driver:
        yield driver


def test_the_picture_zooms_and_searches_offline(bed, place, browser):
    place.spawn(workload("callers"), "shares", "markup", "stuck", "nap").ready()
    sampling = Sampling(bed, place.subject)
    place.kill()
    browser.get(sampling.svg.as_uri())

    def box(name):
        return browser.execute_script(
            "return [...document.querySelectorAll('.box')].find(box => "
            "box.querySelector('text').textContent.startsWith(arguments[0])).querySelector('rect')",
            name)

    def width(name):
        return box(name).rect["width"] / box("all").rect["width"]

    assert width("sixty") == pytest.approx(sampling.cpu.share(";sixty"), abs=0.005)
    assert width("<script>alert(1)</script>") > 0.2
    box("shares").click()
    assert width("shares") == pytest.approx(1) and not box("<script>").is_displayed()
    assert width("sixty") == pytest.approx(sampling.cpu.share(";sixty", of=";shares"), abs=0.005)

    def type_in(keys):
        ActionChains(browser).click(browser.find_element("id", "search")).send_keys(keys).perform()

    type_in("<SCRIPT>")
    matched = browser.find_element("css selector", ".matched").text
    assert float(re.match(r"([\d.]+)% matches", matched)[1]) == pytest.approx(
        100 * sampling.cpu.share("<script>"), abs=0.1)
    assert len(browser.find_elements("css selector", ".graph .match")) == 2

    type_in(Keys.ESCAPE)
    assert box("<script>").is_displayed() and not browser.find_elements("css selector", ".match")
    assert len(browser.find_elements("css selector", "script")) == 1
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
