import re

import pytest
from PIL import Image

from modeling_sea.evaluation.records import ScoreRecord
from modeling_sea.evaluation.report import render_report

MARKUP = "<img src=x onerror=\"document.title='run'\"> {{ 1 + 1 }} &amp; 猫"


def report(folder, count, text="a cat", name="photo.png"):
    """Image i has the caption `text i`, and a CIDEr of i."""
    Image.new("RGB", (800, 400), "teal").save(folder / name)
    examples = [
        {"image": str(folder / name), "caption": f"{text} {i}", "references": [text], "cider": i}
        for i in range(count)
    ]
    record = ScoreRecord(
        "", text, "test", count, {"bleu_4": 12.345, "cider": 67.891}, 0.25, "ptb", {"num_beams": 5}
    )
    (folder / "report.html").write_text(render_report(text, record, [], examples), encoding="utf-8")
    return folder / "report.html"


@pytest.mark.parametrize(("count", "shown"), [(1, 1), (2, 2), (4, 4), (5000, 120)])
def test_each_photo_is_shown_at_most_once_and_never_more_than_120(tmp_path, count, shown):
    html = report(tmp_path, count).read_text(encoding="utf-8")
    numbers = re.findall(r">a cat (\d+)<", html)
    assert len(numbers) == len(set(numbers)) == html.count("data:image/jpeg") == shown
    assert str(tmp_path) not in html


def test_a_browser_shows_scores_and_photos_best_and_worst_first_and_markup_as_text(tmp_path, page):
    name = '"><b onclick=x>.png'
    page.goto(report(tmp_path, 6, MARKUP, name).as_uri())
    assert page.locator("dd").all_inner_texts() == ["12.35", "67.89", "25.0%", "100%"]
    assert page.locator(".caption").all_inner_texts() == [f"{MARKUP} {i}" for i in (5, 4, 0, 1, 3, 2)]
    assert page.locator("li").first.inner_text() == MARKUP
    assert page.locator(".name").first.inner_text() == name
    assert page.title() == f"{MARKUP} on {MARKUP}"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [400] * 6
    assert page.outside == []

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
