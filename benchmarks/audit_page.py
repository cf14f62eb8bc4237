"""How quickly the audit's report answers in Chromium. Needs the `dev` extra, and chromium on PATH.

python -m benchmarks.audit_page AUDIT_FOLDER
"""

import argparse
import shutil
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.browser import QUIET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    address = (parser.parse_args().folder / "report.html").resolve().as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()

        def save() -> None:
            with page.expect_download():
                page.click("#save")

        actions = {
            "Open": lambda: page.goto(address),
            "Drop one, and show the next": lambda: page.keyboard.press("d"),
            "Order by score": lambda: page.select_option("[name=order]", "worst"),
            "Search": lambda: page.fill("[name=search]", "steps"),
            "Keep all that are shown": lambda: page.click("#keep-all"),
            "Save": save,
        }
        for name, action in actions.items():
            start = time.perf_counter()
            action()
            page.wait_for_selector("#traces svg")
            print(f"{name}: {time.perf_counter() - start:.2f} s. {page.inner_text('#totals')}")


if __name__ == "__main__":
    main()
