import numpy as np
from PIL import Image, ImageDraw


def web_page(seed):
    """Drawn with real letters, which the generated pages of training lack."""
    random = np.random.default_rng(seed)
    page = Image.new("RGB", (1000, 700), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle([0, 0, 1000, random.integers(40, 140)], tuple(random.integers(0, 200, 3)))
    draw.rectangle([random.integers(500, 700), 200, 950, random.integers(350, 650)], tuple(random.integers(60, 240, 3)))
    for top in range(170, 680, 30):
        draw.text((40, top), "lorem ipsum dolor sit " * random.integers(1, 3), "black", font_size=20)
    return page


def test_a_model_of_clothes_finds_web_pages_unfamiliar(classifier):
    # So short a training finds 50 to 95%, by its seed and the CPU. With no outlier score, it finds 5% at most.
    assert np.mean([classifier.predict(web_page(seed)).unfamiliar for seed in range(60)]) > 0.35
