"""Find the photos in a folder that are most like one: python similar_photos.py MODEL FOLDER PHOTO"""

import sys
from pathlib import Path

from onnxferry import Classifier

model, folder, photo = sys.argv[1:]
paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
with Classifier(model) as classifier:
    # Embeddings have unit length, so their product is the cosine.
    similarities = classifier.embed(paths) @ classifier.embed([photo])[0]
for row in similarities.argsort()[::-1][:5]:
    print(f"{similarities[row]:.3f}  {paths[row]}")
