"""An app that embeds a model: python examples/sort_pictures.py MODEL FOLDER"""

import sys
from collections import defaultdict
from pathlib import Path

from onnxferry import Classifier, Failure

model, folder = sys.argv[1:]
piles = defaultdict(list)

with Classifier(model) as classifier:
    print(classifier.explain())
    for result in classifier.predict_many(sorted(Path(folder).iterdir())):
        if isinstance(result, Failure):
            piles["(unreadable)"].append(result.source.name)
        else:
            piles["(unfamiliar)" if result.unfamiliar else result.label].append(result.source.name)

for pile, names in sorted(piles.items()):
    print(f"{pile}: {', '.join(names)}")
