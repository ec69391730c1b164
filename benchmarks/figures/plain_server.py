"""The handlers that one would write by hand: python plain_server.py FILE PORT THREADS"""

import io
import json
import sys
from typing import Any

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request, UploadFile
from PIL import Image

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
labels = json.loads(session.get_modelmeta().custom_metadata_map["onnxferry"])["labels"]
_, height, width, channels = session.get_inputs()[0].shape
app = FastAPI()


def classify(content: bytes) -> dict[str, Any]:
    image = Image.open(io.BytesIO(content)).convert("L" if channels == 1 else "RGB").resize((width, height))
    logits = session.run(None, {"image": np.asarray(image).reshape(1, height, width, channels)})[0][0]
    powers = np.exp(logits - logits.max())
    top = [(labels[index], float(powers[index] / powers.sum())) for index in np.argsort(-logits)[:3]]
    return {"predictions": [{"label": top[0][0], "confidence": top[0][1], "top": top}]}


@app.post("/body")
async def body(request: Request) -> dict[str, Any]:
    return classify(await request.body())


@app.post("/form")
async def form(files: UploadFile) -> dict[str, Any]:
    return classify(await files.read())


uvicorn.run(app, port=int(sys.argv[2]), log_level="warning", access_log=False)
