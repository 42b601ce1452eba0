"""The report in real headless Chromium."""

from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge.bench.benchmark import benchmark
from rgbd_edge.bench.machine import Health, HealthMeter
from rgbd_edge.datasets.folder_writer import write_dataset

MARKUP = '"><img src=x onerror=alert(1)>'


def test_the_page_holds_every_part_loads_nothing_and_keeps_names_as_text(browser, tmp_path, monkeypatch):
    dataset, spec = ToyDataset(), SPEC.replace(labels=(MARKUP,))
    dataset.labels = spec.labels
    write_dataset(tmp_path / "data", {"test": dataset})
    monkeypatch.setattr(HealthMeter, "__call__", lambda _: Health(90, {"VDD_IN": 7.5}, ["gpu-alert"], 306))
    benchmark(
        [
            write_toy(tmp_path / f"{MARKUP}.onnx", spec=spec, shift_px=1),
            write_toy(tmp_path / "lost.onnx", spec=spec, shift_px=9),
        ],
        source=tmp_path / "data",
        data=tmp_path / "data",
        degradation=True,
        reference=write_toy(tmp_path / "original.onnx", spec=spec),
        frames=5,
        seconds=0.1,
        html=(path := tmp_path / "report.html"),
    )
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        titles = [
            "Overview",
            "Checks",
            "Accuracy",
            "At the threshold",
            "Latency",
            "Sustained",
            "Degradation",
            "Parity",
            "Machine",
        ]
        assert page.locator("h2").all_inner_texts() == titles
        shown = page.inner_text("body")
        assert all(
            text in shown
            for text in (MARKUP, "FAILED", "gpu-alert", "Power of VDD_IN", "Hottest", "GPU clock")
        )
        assert page.locator(".picture image").count() >= 3
        assert page.locator("figure:has(> svg):not(:has(> p > .key))").count() == 0  # each has a legend
        assert "does not match its reference" in page.inner_text(".summary")
        # On a phone, both models' columns are on the screen, and no number is cut.
        cells = page.locator(".columns td")
        assert (
            cells.evaluate_all("all => Math.max(...all.map(one => one.getBoundingClientRect().right))") <= 390
        )
        assert cells.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert (requests, messages) == ([path.as_uri()], [])
