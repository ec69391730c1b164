// The pad to draw on. It returns the function that wipes it.
const SHORTEST_DRAWING = 12;

export function drawingPad(pad, onDrawn) {
  const pen = Object.assign(pad.getContext("2d"), { fillStyle: "white", lineWidth: 20, lineCap: "round", lineJoin: "round" });
  let pointer, last, length;

  function wipe() {
    pen.fillRect(0, 0, pad.width, pad.height);
    length = 0;
  }

  function drawTo(event) {
    const point = [event.offsetX, event.offsetY].map((offset) => (offset * pad.width) / pad.clientWidth);
    last ??= point;
    length += Math.hypot(point[0] - last[0], point[1] - last[1]);
    pen.beginPath();
    pen.moveTo(...last);
    pen.lineTo(...(last = point));
    pen.stroke();
  }

  pad.onpointerdown = (event) => {
    if (pointer !== undefined || event.button !== 0) return;
    pad.setPointerCapture((pointer = event.pointerId));
    drawTo(event);
  };
  pad.onpointermove = (event) => event.pointerId === pointer && drawTo(event);
  pad.onlostpointercapture = (event) => {
    if (event.pointerId !== pointer) return;
    pointer = last = undefined;
    if (length < SHORTEST_DRAWING) wipe();
    else onDrawn(new Promise((resolve) => pad.toBlob(resolve)));
  };
  wipe();
  return wipe;
}
