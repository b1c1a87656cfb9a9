"""Chromium and Firefox, driven through Selenium and kept from the network."""

import io
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from PIL import Image
from selenium import webdriver
from selenium.common import ElementNotInteractableException, StaleElementReferenceException, TimeoutException
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.servers import PATH, process

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # These two give WebGL without a GPU.
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "webgl.force-enabled": True,
}


class NotInstalledError(Exception):
    pass


def _program(*names):
    """Returns the path of the first that is installed. Without a path, Selenium would download a browser or driver."""
    for name in names:
        if path := shutil.which(name, path=PATH):
            return path
    raise NotInstalledError(f"{names[0]} is not installed; see CONTRIBUTING.md.")


@contextmanager
def _offline_driver(driver_class, options, service):
    """Whatever is not for loopback goes to a proxy on a port that is reserved here and never listens."""
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        proxy = f"127.0.0.1:{dead_end.getsockname()[1]}"
        options.proxy = webdriver.Proxy({"proxyType": "manual", "httpProxy": proxy, "sslProxy": proxy})
        options.enable_bidi = True  # WebDriver BiDi reports script errors, dialogs and requests.
        with driver_class(options=options, service=service) as driver:
            yield driver


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    return _offline_driver(webdriver.Chrome, options, webdriver.ChromeService(_program("chromedriver")))


@contextmanager
def firefox():
    """Headless Firefox has no WebGL 2, so this one gets a virtual screen."""
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr", "firefox")
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    geckodriver = _program("geckodriver")
    # With -displayfd, Xvfb takes a free display and prints its number once it is ready.
    command = [_program("Xvfb"), "-displayfd", 1, "-screen", 0, "1600x1200x24", "-nolisten", "tcp"]
    with process(command, stdout=subprocess.PIPE) as screen:
        display = {"DISPLAY": f":{int(screen.stdout.readline())}", "MOZ_ENABLE_WAYLAND": "0"}
        service = webdriver.FirefoxService(geckodriver, env=os.environ | display)
        with _offline_driver(webdriver.Firefox, options, service) as driver:
            yield driver


class Page:
    """One tab. Selectors are CSS, and texts are those that a user can see. The methods wait for their element."""

    def __init__(self, driver):
        self.driver = driver
        self.requests = []  # the URL of each
        self.faults = []  # uncaught script errors, and dialogs such as alert()

    def wait_until(self, condition):
        redrawn = [StaleElementReferenceException, ElementNotInteractableException]
        return WebDriverWait(self.driver, 30, 0.05, redrawn).until(lambda _: condition())

    def find(self, selector):
        return self.wait_until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def count(self, selector):
        return len(self.driver.find_elements(By.CSS_SELECTOR, selector))

    def text(self, selector):
        return self.wait_until(lambda: [self.find(selector).text])[0]

    def expect(self, selector, text, exactly=False):
        """Fails unless the first element that matches comes to contain the text."""

        def is_shown():
            shown = self.text(selector)
            return shown == text if exactly else text in shown

        with suppress(TimeoutException):
            return self.wait_until(is_shown)
        raise AssertionError(f"{selector} should show {text!r}, but shows {self.text(selector)!r}. {self.faults=}")

    def _visible(self, xpath):
        def first_visible():
            return next((found for found in self.driver.find_elements(By.XPATH, xpath) if found.is_displayed()), None)

        return self.wait_until(first_visible)

    def field(self, label):
        return self._visible(
            f"//label[contains(., '{label}')]/*[self::input or self::select] | //*[@aria-label='{label}']"
        )

    def choose(self, label, value):
        Select(self.field(label)).select_by_value(value)

    def click_button(self, text):
        self._visible(f"//button[. = '{text}']").click()

    def click_at(self, x, y):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(x, y).click()
        actions.perform()

    def type(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def screenshot(self):
        return Image.open(io.BytesIO(self.driver.get_screenshot_as_png())).convert("RGB")


@contextmanager
def new_page(driver, width, height, first_script=""):
    """Yields a blank tab. `first_script` runs in each document that it loads, before the document's own scripts."""
    first_tab = driver.current_window_handle
    driver.switch_to.new_window("tab")
    tab, page = driver.current_window_handle, Page(driver)
    driver.browsing_context.set_viewport(tab, {"width": width, "height": height}, device_pixel_ratio=1)
    driver.script.add_preload_script(f"() => {{ {first_script} }}", contexts=[tab])
    driver.script.add_javascript_error_handler(lambda error: page.faults.append(error.text))
    driver.browsing_context.add_event_handler("user_prompt_opened", page.faults.append)
    driver.network.add_event_handler("before_request", lambda event: page.requests.append(event["request"]["url"]))
    try:
        yield page
    finally:
        driver.close()
        driver.switch_to.window(first_tab)
        driver.script.clear_error_handlers()
        driver.browsing_context.clear_event_handlers()
        driver.network.clear_event_handlers()
