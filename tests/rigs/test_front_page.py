import shutil

import pytest
from playwright.sync_api import expect
from support import with_metadata
from support.serving import serving

DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 360, "height": 1200}) as context:
        yield context.new_page()


def test_a_dropped_picture_gets_its_answer_and_names_stay_text(page, model, picture, classifier, tmp_path):
    def as_markup(fields, _):
        fields["labels"] = [f"<img src=x>{label}" for label in fields["labels"]]

    hostile = with_metadata(model / "model.int8.onnx", tmp_path / "m.onnx", as_markup)
    with serving(hostile, ONNXFERRY_TOKEN="sesame") as (address, _):
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.fill("#token", "sesame")
        page.click("text=Continue")
        page.wait_for_selector("#pad")
        page.evaluate(DROP, [list(picture.read_bytes()), "<b>boot.png"])
        assert page.wait_for_selector("#label").inner_text() == f"<img src=x>{classifier.predict(picture).label}"
        assert page.inner_text("#device") == "Ran <b>boot.png on cpu, in int8."
        assert (page.locator("#top li").count(), page.locator("img").count()) == (5, 1)
        assert page.evaluate("document.images[0].decode().then(() => document.images[0].naturalWidth)") == 28
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.set_input_files("#file", {"name": "notes.png", "mimeType": "image/png", "buffer": b"text"})
        assert "notes.png: it is not a JPEG" in page.wait_for_selector("#problem").inner_text()
        assert not page.is_visible("#label")
        page.goto(f"{address}/docs")
        page.wait_for_selector("[data-path='/v2/health/ready']")
        assert all(url.startswith((address, "data:")) for url in requests)


def test_a_drawn_digit_is_read(page, digits_run):
    with serving(digits_run) as (address, _):
        page.goto(address)
        box = page.wait_for_selector("#pad").bounding_box()
        for digit, stroke in (("7", [(0.2, 0.2), (0.7, 0.2), (0.4, 0.8)]), ("1", [(0.8, 0.2), (0.78, 0.8)])):
            page.click("#clear")
            points = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in stroke]
            page.mouse.move(*points[0])
            page.mouse.down()
            for point in points[1:]:
                page.mouse.move(*point, steps=5)
            page.mouse.up()
            assert page.wait_for_selector("#label").inner_text() == digit


def test_a_page_from_another_origin_is_refused(page, model):
    with serving(model) as (address, _), serving(model) as (other, _):
        page.goto(f"{other}/docs")
        with page.expect_response(f"{address}/predict") as caught:
            page.evaluate(
                """(action) => {
                    const form = Object.assign(document.createElement("form"), { action, method: "post" });
                    document.body.appendChild(form).submit();
                }""",
                f"{address}/predict",
            )
        assert caught.value.status == 403


def test_each_picture_of_a_folder_gets_its_answer_or_its_error(page, model, picture, classifier, tmp_path):
    (tmp_path / "in" / "inner").mkdir(parents=True)
    for name in ('a "b".png', "inner/c.png", "notes.txt"):
        shutil.copy(picture, tmp_path / "in" / name)
    (tmp_path / "in" / "bad.png").write_text("text")
    with serving(model) as (address, _):
        page.goto(address)
        page.set_input_files("#folder", tmp_path / "in")
        expect(page.locator("#status")).to_have_text("3 of 3 done, and 1 could not be labelled.")
        assert page.locator("#list small").all_inner_texts() == ['in/a "b".png', "in/bad.png", "in/inner/c.png"]
        assert [text.partition(",")[0] for text in page.locator("#list strong").all_inner_texts()] == [
            classifier.predict(picture).label
        ] * 2


def test_it_shows_no_stale_answer_and_says_what_became_of_the_server(page, model, picture):
    with serving(model) as (address, _):
        page.goto(address)
        page.set_input_files("#file", picture)
        page.wait_for_selector("#label")
        page.route("**/predict*", lambda route: None)
        page.set_input_files("#file", picture)
        expect(page.locator("#status")).to_contain_text("Working on boot.png")
        assert not page.is_visible("#label")
        page.unroute("**/predict*")
    place = page.locator("#pad").bounding_box()
    page.set_input_files("#file", picture)
    expect(page.locator("#problem")).to_contain_text("onnxferry serve is still running")
    assert page.locator("#pad").bounding_box() == place
    page.set_input_files("#file", [picture] * 6)
    expect(page.locator("#list span")).to_have_text(["Not labelled."] * 6)
    page.click("#clear")
    assert not page.is_visible("#problem")


def test_on_a_phone_a_tap_is_no_drawing_and_the_answer_is_on_the_screen(page, model):
    page.set_viewport_size({"width": 390, "height": 720})
    with serving(model) as (address, _):
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.click("#pad")
        page.drag_and_drop("#pad", "#pad", source_position={"x": 40, "y": 40}, target_position={"x": 90, "y": 150})
        box = page.wait_for_selector("#label").bounding_box()
        assert box["y"] + box["height"] < 720
        assert sum("predict" in url for url in requests) == 1


def test_the_token_has_the_focus_and_lasts_for_the_tab(page, model):
    with serving(model, ONNXFERRY_TOKEN="sesame") as (address, _):
        page.goto(address)
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("\u201csesame\u201d\n")
        expect(page.locator("#start-problem")).to_contain_text("curly quote")
        page.fill("#token", "sesame")
        page.keyboard.press("Enter")
        page.wait_for_selector("#pad")
        page.reload()
        page.wait_for_selector("#pad")
