"""Take docs/app.png: the first screen of the app, as a new user gets it."""

from inputs import ROOT

# isort: split
from browsing import app, chromium, visiting, with_encoder
from PIL import Image
from playwright.sync_api import expect

if __name__ == "__main__":
    path = ROOT / "docs" / "app.png"
    with app() as address, chromium() as browser, visiting(browser, address) as page:
        with_encoder(page)
        expect(page.locator("#likeliest")).to_be_visible()
        page.wait_for_function("[...document.images].every(image => image.complete)")
        page.screenshot(path=path, animations="disabled")
    Image.open(path).convert("RGB").save(path, optimize=True)
    print(f"Wrote {path.relative_to(ROOT)}.")
