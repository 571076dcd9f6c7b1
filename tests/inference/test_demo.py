import io
import sys

import pytest
from PIL import Image

from modeling_sea.inference.streaming import TorchCaptioner
from sea_cli.main import build_parser, main
from sea_runtime.captioner import Decoding

pytestmark = pytest.mark.slow


def test_missing_gradio_gets_a_remedy_before_the_model_loads(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.delitem(sys.modules, "modeling_sea.inference.demo", raising=False)
    assert main(["demo", "--model", "no-such-model"]) == 1
    assert "pip install gradio" in capsys.readouterr().err


@pytest.fixture
def address(captioner, monkeypatch, tmp_path, browser):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))
    pytest.importorskip("gradio")
    from modeling_sea.inference.demo import build_demo, serve

    defaults = build_parser("demo").parse_args(["demo"])
    demo = build_demo(*captioner, Decoding())
    yield serve(demo, defaults.host, defaults.port)
    assert not demo.analytics_enabled and not demo.share
    demo.close(verbose=False)


def test_a_dropped_photo_gets_captions_and_a_picture_with_no_outside_request(
    address, page, captioner, tmp_path
):
    def upload(name, content):
        page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": content})

    def shown(start):
        box = page.get_by_label("Captions (log-probability)")
        page.wait_for_function(
            "([box, start]) => box.value.startsWith(start)", arg=[box.element_handle(), start]
        )
        return box.input_value().splitlines()

    photo = io.BytesIO()
    Image.new("CMYK", (64, 48), (0, 255, 255, 0)).save(photo, "TIFF")
    (tmp_path / "photo.tif").write_bytes(photo.getvalue())
    [expected] = TorchCaptioner(*captioner).stream([str(tmp_path / "photo.tif")], Decoding(top=3))
    assert address.startswith("http://127.0.0.1:")
    page.goto(address)

    upload("<img src=x onerror=alert(1)>.jpg", photo.getvalue())
    assert shown("a ") == [f"{caption.text}  ({caption.score:.2f})" for caption in expected.captions]
    page.wait_for_function("[...document.images].some(image => image.naturalWidth > 900)")

    prefix = page.get_by_label("Start the caption with")
    prefix.fill("a green")
    prefix.press("Enter")
    assert len(shown("a green")) == 3
    assert page.locator("img[src=x]").count() == 0

    page.get_by_label("Clear").first.click()
    upload("notes.jpg", b"not a photo")
    assert "not an image in a supported format" in shown("The image cannot be read")[0]
    assert page.outside == []
