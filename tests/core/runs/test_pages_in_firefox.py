import csv
import shutil

import numpy as np
import pytest
import torch
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.support.wait import WebDriverWait

import sorespot

QUIET = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.cubeb.force_mock_context": True,  # a test machine has no loudspeaker
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
}


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    binary, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("no Firefox and geckodriver on PATH")
    for name in ("SE_AVOID_STATS", "SE_OFFLINE"):
        monkeypatch.setenv(name, "true")
    options = FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path / "Downloads")}
    for name, value in (QUIET | downloads | {"browser.download.alwaysOpenPanel": False}).items():
        options.set_preference(name, value)
    with Firefox(options, FirefoxService(driver)) as browser:
        yield browser


def test_answers_outlast_a_reload_and_a_second_tab(firefox, tmp_path):
    def press(*keys):
        ActionChains(firefox).send_keys(*keys).perform()

    def shows(text):
        wait.until(lambda _: text in firefox.find_element("id", "progress").text)

    def saves():
        rows = (csv.DictReader(file.read_text("utf-8-sig").splitlines()) for file in sorted(downloads.glob("*.csv")))
        return [[row["label"] for row in table] for table in rows]

    downloads = tmp_path / "Downloads"
    wait, net = WebDriverWait(firefox, 20, 0.05), torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
    x = np.random.default_rng(0).integers(0, 255, (20, 8, 8), np.uint8)
    sorespot.select(net, x, classes=["cat", "dög"], channels=1, size=8, budget=4, audit=2, method="gini", out="run")
    address, first = (tmp_path / "run/label/selection-001.html").as_uri(), firefox.current_window_handle
    firefox.get(address)
    press("1")
    firefox.refresh()
    shows("input 2 of 4, 1 answered")
    firefox.switch_to.new_window("tab")
    firefox.get(address)
    press(Keys.RIGHT, "dog", Keys.ENTER, "?")
    firefox.switch_to.window(first)
    shows("3 answered")
    firefox.find_element("id", "save").click()
    wait.until(lambda _: saves() == [["cat", "", "dög", "_unsure"]])
    press("1")
    firefox.find_element("id", "next").click()
    wait.until(lambda _: firefox.current_url.endswith("audit-001.html"))
    wait.until(lambda _: saves()[1:] == [["cat", "cat", "dög", "_unsure"]])


def test_a_short_clip_plays_at_the_first_press(firefox, voices, tmp_path):
    sorespot.select(voices.card, voices.x[:20] / 50, budget=2, method="gini", out="run")
    firefox.get((tmp_path / "run/label/selection-001.html").as_uri())
    ActionChains(firefox).send_keys(" ").perform()
    state = "const clip = document.getElementById('sound');"
    state += "return clip.error ? clip.error.message : clip.played.length && 'played'"
    assert WebDriverWait(firefox, 20, 0.05).until(lambda _: firefox.execute_script(state)) == "played"
