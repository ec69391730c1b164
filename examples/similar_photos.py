"""Find the photos in a folder that are most like one: python similar_photos.py MODEL FOLDER PHOTO"""

import sys
from pathlib import Path

from onnxferry import Classifier, OnnxFerryError

model, folder, photo = sys.argv[1:]
similarities = {}
with Classifier(model) as classifier:
    (wanted,) = classifier.embed([photo])
    for path in Path(folder).rglob("*"):
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            try:
                # Embeddings have unit length, so their product is the cosine.
                similarities[path] = classifier.embed([path])[0] @ wanted
            except OnnxFerryError as error:
                print(error, file=sys.stderr)
if not similarities:
    sys.exit(f"There are no photos in {folder}.")
for path in sorted(similarities, key=similarities.get, reverse=True)[:5]:
    print(f"{similarities[path]:.3f}  {path}")
