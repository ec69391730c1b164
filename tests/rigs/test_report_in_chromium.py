import pytest
from support import synthetic_report


@pytest.mark.parametrize("classes", [2, 1000])
@pytest.mark.parametrize(("width", "scheme", "background"), [(1200, "light", 255), (360, "dark", 18)])
def test_the_report_fits_and_needs_nothing_else(
    browser, classifier, sample, tmp_path, classes, width, scheme, background
):
    address = synthetic_report(tmp_path, classifier, sample, classes).as_uri()
    with browser.new_context(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True) as context:
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.screenshot(path=tmp_path / "report.png", full_page=True)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.images.length") <= 220
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor").startswith(f"rgb({background},")
        assert "directml:1" in page.inner_text("#verdict")
        assert "directml:1 is Radeon(TM) 890M Graphics." in page.inner_text("#speed")
        assert page.locator("script").count() == 0
        assert page.locator("#classes tr").count() == classes + 1
        assert "<script>document.title='run'</script>" in page.locator("#classes").inner_text()


@pytest.mark.parametrize(("media", "width"), [("print", 720), ("screen", 1280)])
def test_nothing_is_cut_off_with_30_long_names(browser, classifier, sample, tmp_path, media, width):
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.emulate_media(media=media)
        page.goto(synthetic_report(tmp_path, classifier, sample, 30).as_uri())
        parts = "figcaption, th, td, .cards > div" + ", .scroll" * (media == "print")
        overflows = "each => each.scrollWidth > each.clientWidth + 2 || each.scrollHeight > each.clientHeight + 2"
        assert page.evaluate(f"[...document.querySelectorAll('{parts}')].filter({overflows}).length") == 0
