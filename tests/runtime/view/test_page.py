"""The page in real headless Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from rgbd_edge.runtime.result import Controls

TOKEN = "0123456789abcdef"
# The mean place, as shares of the canvas, of the pixels in track 7's color.
TRACK_CENTER = """canvas => {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let x = 0, y = 0, count = 0;
  for (let i = 0; i < width * height; i++)
    if (data[4 * i] == 0x6f && data[4 * i + 1] == 0xe8) x += i % width, y += i / width, count++;
  return [x / count / width, y / count / height];
}"""
expect.set_options(timeout=20_000)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        yield page
        assert not faults


def test_it_shows_detections_and_keeps_text_as_text(page, view):
    markup, asked = "<b id=made>&amp;</b>", []
    page.on("request", lambda request: asked.append(request.url))
    view.show(label=markup, name=markup)
    view.stats = replace(view.stats, stages_ms={markup: 12.0})
    page.goto(view.url)
    expect(page.locator("#rows td")).to_have_text(
        ["#7", markup, "0.90", "1.00", "0.60, 0.00, 0.80", *["\N{EN DASH}"] * 2]
    )
    for name, text in {"frame": markup, "stages": f"{markup}12.0", "fps": "29.5", "dropped": "3"}.items():
        expect(page.locator(f"#{name}")).to_contain_text(text)
    assert page.locator("#made").count() == 0
    for canvas in ("#color", "#depth"):
        x, y = page.locator(canvas).evaluate(TRACK_CENTER)
        assert 0.25 < x < 0.75 and 0.2 < y < 0.5
    assert all(url.startswith(view.url) for url in asked)

    view.show(out="color")
    expect(page.locator("#color-note")).to_have_text("no signal")


def test_the_map_puts_an_object_in_one_place_in_either_frame(page, view):
    page.goto(view.url)
    places = []
    for name, position in (("camera_optical", (0.5, 0.3, 0.8)), ("base_link", (0.8, -0.5, -0.3))):
        view.show(position=position, coordinate_frame=name)
        expect(page.locator("#coordinates")).to_have_text(name)
        places.append(page.locator("#map").evaluate(TRACK_CENTER))
    assert places[0] == pytest.approx(places[1], abs=0.02)
    assert places[0][0] > 0.55 and places[0][1] < 0.7


def test_the_controls_reach_the_pipeline(page, view):
    view.show()
    page.goto(view.url)
    expect(page.locator("#threshold-value")).to_have_text("0.40")
    with page.expect_response("**/controls"):
        page.locator("#threshold").click()  # in the middle
    with page.expect_response("**/controls"):
        page.get_by_label("Blank color").click()
    assert view.controls == Controls(pytest.approx(0.5, abs=0.02), blank_color=True)
    page.get_by_label("Blank depth").click()
    expect(page.get_by_label("Blank color")).not_to_be_checked()
    assert (view.controls.blank_color, view.controls.blank_depth) == (False, True)

    view.controls.threshold = 0.75
    expect(page.locator("#threshold")).to_have_value("0.75")
    page.locator("#save").click()
    expect(page.locator("#clip")).to_contain_text("Saved 1 frames")
    assert len(list(view.clips.glob("*/color/*.png"))) == 1


def test_it_says_when_it_is_stale_and_recovers(page, view, open_view):
    view.show()
    page.goto(view.url)
    expect(page.locator("#status")).to_have_text("live")
    view.stats = replace(view.stats, silent_s=7)
    expect(page.locator("#banner")).to_have_text("Stale: no frame for 7 s.")
    view.close()
    expect(page.locator("#banner")).to_contain_text("no connection")
    expect(page.locator("#banner")).to_be_visible()
    open_view(address=f"127.0.0.1:{view.address[1]}").show(label="again")
    expect(page.locator("#rows")).to_contain_text("again")
    expect(page.locator("#banner")).to_be_hidden()


def test_the_token_comes_from_the_link_or_the_form(page, open_view):
    view = open_view(TOKEN)
    page.goto(f"{view.url}#token={TOKEN}")
    expect(page.locator("#status")).to_have_text("live")
    assert page.url == view.url
    page.evaluate("sessionStorage.clear()")
    page.get_by_label("Token").fill(TOKEN[::-1])
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#verdict")).to_have_text("That token is wrong.")
    expect(page.locator("#threshold")).to_be_disabled()
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#status")).to_have_text("live")


def test_a_recording_shows_its_zones_its_nearest_object_and_its_end(page, play):
    view = play(cameras=2, zones=["<b>near=0.5,-0.5,2,0.5", "behind=-2,-1,-1,1"])
    page.goto(view.url)
    expect(page.locator("#banner")).to_have_text("The source has ended.")
    expect(page.locator("#zones li")).to_have_text(["<b>near: occupied", "behind: unknown"])
    expect(page.locator("#nearest")).to_contain_text("object, from 1.0")
    page.get_by_label("Camera").select_option("eye1")
    expect(page.locator("#frame")).to_contain_text("cell6")
    (found,) = view.state("?source=eye1")["scene"]["detections"]
    assert found["outline"] and len(found["base_m"]) == 4
    expect(page.locator("#rows td").first).to_have_text(f"#{found['track_id']}")
    page.get_by_role("button", name="Step").click()
    expect(page.locator("#status")).to_have_text("paused")
    page.get_by_role("button", name="Play", exact=True).click()
    expect(page.get_by_role("button", name="Replay")).to_be_enabled()
    view.pipeline.stop()
    expect(page.locator("#banner")).to_contain_text("has finished")


def test_a_refusal_goes_away(page, view):
    view.show(out="depth")
    page.clock.install()
    page.goto(view.url)
    page.get_by_label("Blank color").click()
    expect(page.locator("#refusal")).to_contain_text("gives no depth")
    expect(page.get_by_label("Blank color")).not_to_be_checked()
    page.clock.fast_forward(5000)
    expect(page.locator("#refusal")).to_be_hidden()


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (820, 1100), (390, 844)])
def test_nothing_is_clipped(page, view, width, height):
    more = {"sizes_m": [[10.25, 10.25]], "velocities_m_s": [[-10.0, 0, 0]]}
    view.show(label="a label that goes on and on", position=(-10.25, -10.25, 100.25), **more)
    page.set_viewport_size({"width": width, "height": height})
    page.goto(view.url)
    expect(page.locator("#rows td").last).to_have_text("10.00")
    for part in ("html", ".detections > div"):
        assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth")
    if width > height:
        expect(page.locator("#map")).to_be_in_viewport(ratio=0.99)
