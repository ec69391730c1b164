"""Put a picture that has transparency on a background against which it stays visible."""

from PIL import Image


def opaque(image: Image.Image) -> Image.Image:
    """`image` as grey or RGB."""
    if not image.has_transparency_data:
        if image.mode in ("L", "RGB"):
            return image
        return image.convert("L" if image.mode == "1" else "RGB")
    layer = image.convert("RGBA")
    flat = _on_background(layer, "white")
    # A white drawing would vanish on white.
    if flat.convert("L").getextrema() == (255, 255) and layer.getchannel("A").getbbox():
        return _on_background(layer, "black")
    return flat


def _on_background(layer: Image.Image, colour: str) -> Image.Image:
    page = Image.new("RGB", layer.size, colour)
    page.paste(layer, mask=layer)
    return page
