// Labels and file names come from strangers, so everything is set as text.
const byId = (id) => document.getElementById(id);
let newest = 0;

function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

async function ask(path, options = {}) {
  const token = byId("token").value;
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const answer = await response.json();
  byId("sign-in").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "That is not the token." : "");
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function start() {
  try {
    const { labels, preprocessing, provider, precision, explanation } = await ask("info");
    const [height, width] = preprocessing.size;
    const input = `${width} × ${height} ${preprocessing.channels === 1 ? "grey" : "colour"} images`;
    byId("about").textContent = `${labels.length.toLocaleString()} classes, from ${input}, on ${provider} in ${precision}.`;
    byId("drawing").hidden = preprocessing.channels === 3 && Math.max(height, width) > 64; // A model of photos.
    byId("explanation").textContent = explanation;
    document.querySelector("main").hidden = document.querySelector("details").hidden = false;
    showProblem("");
  } catch (error) {
    showProblem(error.message);
  }
}

function showAnswer(answer) {
  byId("answer").hidden = !answer;
  byId("waiting").hidden = Boolean(answer);
  if (!answer) return;
  const [{ source, label, unfamiliar, top, seen }] = answer.predictions;
  byId("label").textContent = label;
  byId("unfamiliar").hidden = !unfamiliar;
  byId("top").replaceChildren(...top.map(classRow));
  byId("seen").src = `data:image/png;base64,${seen}`;
  byId("device").textContent = `Ran ${source} on ${answer.provider}, in ${answer.precision}.`;
}

function classRow([label, probability]) {
  const [row, name, bar, share] = ["li", "span", "span", "span"].map((tag) => document.createElement(tag));
  name.textContent = label;
  share.textContent = `${(100 * probability).toFixed(1)}%`;
  bar.className = "bar";
  bar.style.setProperty("--share", share.textContent);
  row.append(name, bar, share);
  return row;
}

async function classify(file, name = file.name) {
  const turn = ++newest;
  const body = new FormData();
  body.append("files", file, name);
  let answer, problem = "";
  try {
    answer = await ask("predict?top=5&seen=true", { method: "POST", body });
  } catch (error) {
    problem = error.message;
  }
  if (turn !== newest) return; // A slow answer must not replace a later one.
  showAnswer(answer);
  showProblem(problem);
}

const pad = byId("pad");
const pen = Object.assign(pad.getContext("2d"), { fillStyle: "white", lineWidth: 20, lineCap: "round", lineJoin: "round" });
const wipe = () => pen.fillRect(0, 0, pad.width, pad.height);

function drawTo(event) {
  const scale = pad.width / pad.clientWidth;
  pen.lineTo(event.offsetX * scale, event.offsetY * scale);
  pen.stroke();
}

pad.onpointerdown = (event) => {
  pad.setPointerCapture(event.pointerId);
  pen.beginPath();
  drawTo(event);
};
pad.onpointermove = (event) => pad.hasPointerCapture(event.pointerId) && drawTo(event);
pad.onlostpointercapture = () => pad.toBlob((drawing) => classify(drawing, "your drawing"));
byId("clear").onclick = () => {
  newest++;
  wipe();
  showAnswer();
};

function take(files) {
  if (!files.length) return;
  wipe();
  classify(files[0]);
}

byId("file").onchange = ({ target }) => {
  take(target.files);
  target.value = "";
};
document.onpaste = (event) => take(event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  take(event.dataTransfer.files);
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  start();
};

wipe();
start();
