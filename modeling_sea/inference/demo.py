"""A page on Gradio: drop a photo, and get its captions and the attention picture."""

from dataclasses import replace

from PIL import Image

from modeling_sea.inference.explain.attention_picture import draw_explanation
from modeling_sea.inference.explain.explanation import explain
from modeling_sea.model.download import MAX_DOWNLOAD_BYTES
from modeling_sea.model.errors import SEAError
from modeling_sea.model.images import open_image
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from sea_runtime.captioner import Decoding

try:
    import gradio as gr
except ImportError as error:
    raise SEAError("The demo needs Gradio, from the demo extra. Run `pip install gradio`.") from error

_CAPTIONS = 3
_KEEP_UPLOADS_SECONDS = 600
_CSS = ".gradio-container { max-width: 1100px !important; width: 100%; margin: auto }"
# Said outright, so that no GRADIO_* variable opens a tunnel or another way in.
_PRIVATE = {
    "share": False,
    "ssr_mode": False,
    "mcp_server": False,
    "enable_monitoring": False,
    "run_history": False,
}


def build_demo(model: SEAForImageCaptioning, processor: SEAProcessor, decoding: Decoding) -> gr.Blocks:
    decoding = replace(decoding, top=min(_CAPTIONS, decoding.num_beams or _CAPTIONS))

    def describe(upload: bytes | None, prefix: str) -> tuple[str, Image.Image | None]:
        if upload is None:
            return "", None
        try:
            found = explain(model, processor, open_image(upload), replace(decoding, prefix=prefix.strip()))
        except SEAError as error:
            return str(error), None
        lines = [f"{caption.text}  ({caption.score:.2f})" for caption in found.captions]
        return "\n".join(lines), draw_explanation(found)

    cleaning = _KEEP_UPLOADS_SECONDS, _KEEP_UPLOADS_SECONDS
    with gr.Blocks(title="SEA captioner", analytics_enabled=False, delete_cache=cleaning) as page:
        gr.Markdown("# SEA captioner\nDrop a photo to see its captions, and where the model looked.")
        with gr.Row(equal_height=True):
            # Not gr.Image, which opens the upload in its own way, and fails on HEIC and large photos.
            photo = gr.File(label="Photo", type="binary", height=210)
            with gr.Column(scale=2):
                # A Textbox shows text as it is. Markdown and gr.Error would read it as HTML.
                captions = gr.Textbox(label="Captions (log-probability)", lines=_CAPTIONS, interactive=False)
                prefix = gr.Textbox("", label="Start the caption with", placeholder="Optional; press Enter")
        picture = gr.Image(show_label=False, format="png", interactive=False, buttons=["download"])
        # One at a time, as matplotlib's settings are global.
        gr.on(
            [photo.change, prefix.submit], describe, [photo, prefix], [captions, picture], concurrency_limit=1
        )
    return page


def serve(page: gr.Blocks, host: str, port: int | None) -> str:
    """Start the server in a thread, and return its address."""
    theme = gr.themes.Default(primary_hue="sky", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    try:
        _, address, _ = page.launch(
            server_name=host,
            server_port=port,
            max_file_size=MAX_DOWNLOAD_BYTES,
            prevent_thread_lock=True,
            quiet=True,
            theme=theme,
            css=_CSS,
            footer_links=[],
            **_PRIVATE,
        )
    except OSError as error:
        raise SEAError(
            f"Cannot listen on {host}, port {port or 7860}. Choose another `host` or `port`."
        ) from error
    return address
