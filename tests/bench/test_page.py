"""The report in real headless Chromium."""

from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge import open_source
from rgbd_edge.bench.health import Health
from rgbd_edge.bench.page import report_page
from rgbd_edge.bench.page.charts import Axis
from rgbd_edge.bench.report import run_bench
from rgbd_edge.bench.sustained import Moment
from rgbd_edge.datasets.folder_writer import write_dataset

MARKUP = '"><img src=x onerror=alert(1)>'


def test_the_page_holds_every_part_loads_nothing_and_keeps_names_as_text(browser, tmp_path):
    dataset, spec = ToyDataset(), SPEC.replace(labels=(MARKUP,))
    dataset.labels = spec.labels
    write_dataset(tmp_path / "data", {"test": ToyDataset()})
    model = write_toy(tmp_path / f"{MARKUP}.onnx", spec=spec, shift_px=1)
    report, frames = run_bench(
        [str(model)],
        partial(open_source, tmp_path / "data"),
        dataset=dataset,
        degradation=True,
        reference=str(write_toy(tmp_path / "original.onnx", spec=spec)),
        frames=5,
        seconds=0.1,
    )
    hot = [Moment(time_s, 30, Health(90 + time_s, {"VDD_IN": 7.5}, ["gpu-alert"])) for time_s in (1, 2)]
    (entry,) = report.models
    report = replace(report, models=[replace(entry, sustained=replace(entry.sustained, timeline=hot))])
    (path := tmp_path / "report.html").write_text(report_page(report, frames), "utf-8")
    with browser.new_page(viewport={"width": 400, "height": 800}) as page:
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        titles = ["Latency", "Sustained", "Accuracy", "Degradation", "Parity", "Machine"]
        assert page.locator("h2").all_inner_texts() == titles
        shown = page.inner_text("body")
        assert all(text in shown for text in (MARKUP, "FAILED", "gpu-alert", "Power of VDD_IN", "Hottest"))
        assert page.locator("img").evaluate_all("all => all.map(one => one.naturalWidth)") == [128] * 6
        assert page.locator("svg").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert (requests, messages) == ([path.as_uri()], [])


@given(st.lists(st.floats(1e-3, 1e6).map(lambda one: round(one, 4)), min_size=1), st.booleans())
def test_an_axis_spans_its_values_with_few_ticks(values, from_zero):
    axis = Axis.over("ms", values, from_zero)
    assert 2 <= len(axis.ticks) <= 10
    assert [axis.share(value) for value in values] == pytest.approx([0.5] * len(values), abs=0.5001)
