"""Take the README's pictures from the simulated data of `make demo`: `python docs/images/take.py demo-output`."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from lilymix import clean_robots

MOST_FRAMES = 12  # two rows


def save(screenshot: bytes, name: str) -> None:
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(255, dither=Image.Dither.NONE)
    picture.save(Path(__file__).with_name(name), optimize=True)


def take_audit(page: Page, demo: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = clean_robots({"demos": demo / "sources/arm"}, Path(folder, "cleaned"))
        page.goto(result.report.as_uri())
        page.click("#list li:has-text('Dead camera')")
        page.fill("#step", "12")
        page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
        page.wait_for_timeout(500)  # for the frame to be drawn
        save(page.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": 810}), "audit.png")


def take_tour(page: Page, demo: Path) -> None:
    """The longest of the report's paths that fits."""
    page.goto((demo / ".youtube-vln.lilymix/report.html").resolve().as_uri())
    paths = [path for path in page.locator("#sample .path").all() if path.locator("figure").count() <= MOST_FRAMES]
    save(max(paths, key=lambda path: path.locator("figure").count()).screenshot(), "tours.png")


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        take_audit(page, Path(sys.argv[1]))
        take_tour(page, Path(sys.argv[1]))
