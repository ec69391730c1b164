"""Digits drawn from a few strokes."""

from PIL import Image, ImageDraw

STROKES = {
    "0": [(80, 60), (144, 60), (144, 164), (80, 164), (80, 60), (144, 60)],
    "1": [(112, 56), (112, 168)],
    "2": [(76, 76), (112, 56), (142, 84), (80, 164), (150, 164)],
    "4": [(88, 60), (72, 128), (152, 128), (130, 128), (130, 56), (130, 168)],
    "7": [(72, 60), (150, 60), (100, 168)],
}


def drawn(digit, frame=None, side=224):
    """Light on black."""
    page = Image.new("L", (224, 224))
    pen = ImageDraw.Draw(page)
    if frame:
        frame(pen)
    pen.line(STROKES[digit], 255, 14, joint="curve")
    return page.resize((side, side), Image.Resampling.BOX)
