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
    monkeypatch.setattr(HealthMeter, "__call__", lambda _: Health(90, {"VDD_IN": 7.5}, ["gpu-alert"]))
    benchmark(
        write_toy(tmp_path / f"{MARKUP}.onnx", spec=spec, shift_px=1),
        source=tmp_path / "data",
        data=tmp_path / "data",
        degradation=True,
        reference=write_toy(tmp_path / "original.onnx", spec=spec),
        frames=5,
        seconds=0.1,
        html=(path := tmp_path / "report.html"),
    )
    with browser.new_page(viewport={"width": 400, "height": 800}) as page:
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        titles = ["Checks", "Latency", "Sustained", "Accuracy", "Degradation", "Parity", "Machine"]
        assert page.locator("h2").all_inner_texts() == titles
        shown = page.inner_text("body")
        assert all(text in shown for text in (MARKUP, "FAILED", "gpu-alert", "Power of VDD_IN", "Hottest"))
        assert page.locator("img").evaluate_all("all => all.map(one => one.naturalWidth)") == [128] * 6
        assert page.locator("svg").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert (requests, messages) == ([path.as_uri()], [])
