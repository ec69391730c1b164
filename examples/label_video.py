"""Say when the label of a video or a camera changes: python label_video.py MODEL FILE_OR_CAMERA_NUMBER

It needs opencv-python.
"""

import sys

import cv2

from onnxferry import Classifier

model, source = sys.argv[1:]
video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not video.isOpened():
    sys.exit(f"Cannot open {source}.")
with Classifier(model) as classifier:
    number, shown = 0, None
    while (frame := video.read()[1]) is not None:
        if (tags := sorted(classifier.predict(frame, channel_order="bgr").tags)) != shown:
            print(f"Frame {number}: {', '.join(tags)}")
        number, shown = number + 1, tags
video.release()
