// Labels and file names come from strangers, so everything is set as text.
import { chosen, dropped } from "./files.js";
import { drawingPad } from "./pad.js";
import { ServerProblem, TokenProblem, ask, setToken } from "./server.js";

const MOST_PICTURES = 2000;
const AT_ONCE = 4;

const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const element = (tag, fields) => Object.assign(document.createElement(tag), fields);
const picture = (seen) => `data:image/png;base64,${seen}`;
const tagged = (tags) => tags.join("; ") || "No tag";
let current = new AbortController();

function say(id, text = "") {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

async function describeModel() {
  const { labels, multi_label, preprocessing, provider, precision, explanation } = await ask("info");
  const [height, width] = preprocessing.size;
  const input = `${width} × ${height} ${preprocessing.channels === 1 ? "grey" : "colour"} images`;
  byId("about").textContent = `${labels.length.toLocaleString()} ${multi_label ? "tags" : "classes"}, from ${input}, on ${provider} in ${precision}.`;
  byId("drawing").hidden = preprocessing.channels === 3 && Math.max(height, width) > 64; // A model of photos.
  byId("explanation").textContent = explanation;
}

function showStart(error) {
  const needsToken = error instanceof TokenProblem;
  byId("sign-in").hidden = !needsToken;
  document.querySelector("main").hidden = document.querySelector("details").hidden = Boolean(error);
  say("start-problem", error?.message);
  if (needsToken) byId("token").focus();
}

const start = () => describeModel().then(showStart, showStart);

/** Forget what is shown, and whatever is still on its way. */
function reset(status) {
  current.abort();
  current = new AbortController();
  byId("answer").hidden = true;
  byId("list").replaceChildren();
  say("problem");
  say("status", status);
  return current.signal;
}

function showAnswer(name, { predictions: [{ label, tags, unfamiliar, top, seen }], provider, precision }) {
  byId("label").textContent = tags ? tagged(tags) : label;
  byId("unfamiliar").hidden = !unfamiliar;
  byId("top").replaceChildren(...top.map(classRow));
  byId("seen").src = picture(seen);
  byId("device").textContent = `Ran ${name} on ${provider}, in ${precision}.`;
  byId("answer").hidden = false;
}

function classRow([label, probability]) {
  const [row, bar] = [element("li"), element("span", { className: "bar" })];
  bar.style.setProperty("--share", percent(probability));
  row.append(element("span", { textContent: label }), bar, element("span", { textContent: percent(probability) }));
  return row;
}

function fillRow(row, name, answer, problem) {
  const { label, tags, confidence, unfamiliar, seen } = answer?.predictions[0] ?? {};
  const verdict = problem ?? (tags ? tagged(tags) : `${label}, ${percent(confidence)}${unfamiliar ? ", but unlike every class" : ""}`);
  const text = element("div");
  text.append(element(problem ? "span" : "strong", { textContent: verdict }), element("small", { textContent: name }));
  row.className = problem ? "warning" : "";
  row.replaceChildren(...(seen ? [element("img", { src: picture(seen), alt: "" })] : []), text);
}

async function answerFor({ read }, signal) {
  const body = await read().catch(() => Promise.reject(new Error("The browser cannot read it. Has it been moved?")));
  return ask("predict?top=5&seen=true", { method: "POST", body, signal });
}

async function classify(pictures) {
  const total = pictures.length.toLocaleString();
  const signal = reset(pictures.length === 1 ? `Working on ${pictures[0].name}…` : `Working on ${total} pictures…`);
  if (!pictures.length) return showProblem("There is no picture in that. Choose JPEG, PNG or other image files.");
  if (pictures.length > MOST_PICTURES) {
    return showProblem(`That is ${total} pictures, and this page takes ${MOST_PICTURES}. For more, use onnxferry predict.`);
  }
  const isOne = pictures.length === 1;
  const rows = isOne ? [] : pictures.map(({ name }) => element("li", { textContent: `${name}: waiting` }));
  byId("list").replaceChildren(...rows);
  const queue = pictures.entries();
  let [done, failed] = [0, 0];

  async function work() {
    for (const [index, each] of queue) {
      let answer, error;
      await answerFor(each, signal).then((found) => (answer = found), (caught) => (error = caught));
      if (signal.aborted) return;
      if (error instanceof ServerProblem) throw error;
      const problem = error?.message.replace("the image", isOne ? each.name : "it");
      [done, failed] = [done + 1, failed + Boolean(error)];
      if (isOne) return error ? showProblem(problem) : (say("status"), showAnswer(each.name, answer));
      fillRow(rows[index], each.name, answer, problem);
      say("status", `${done.toLocaleString()} of ${total} done${failed ? `, and ${failed} could not be labelled` : ""}.`);
    }
  }

  try {
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    await describeModel().catch(() => {}); // The server may have been restarted with another model.
  } catch (error) {
    if (signal.aborted) return;
    current.abort();
    rows.forEach((row, index) => row.childElementCount || fillRow(row, pictures[index].name, null, "Not labelled."));
    if (error instanceof TokenProblem) showStart(error);
    showProblem(error.message);
  }
}

function showProblem(text) {
  say("status");
  say("problem", text);
  byId("problem").scrollIntoView({ block: "nearest" });
}

const wipe = drawingPad(byId("pad"), (drawing) => classify([{ name: "your drawing", read: async () => (await drawing).arrayBuffer() }]));

function take(pictures) {
  wipe();
  classify(pictures);
}

byId("clear").onclick = () => {
  wipe();
  reset("It will appear here.");
};
byId("file").onchange = byId("folder").onchange = ({ target }) => {
  take(chosen(target.files));
  target.value = "";
};
document.onpaste = ({ clipboardData: { files } }) => {
  if (files.length) take(chosen(files));
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  dropped(event.dataTransfer).then(take);
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  reset("It will appear here.");
  start();
};

start();
