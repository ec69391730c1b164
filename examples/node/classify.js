// Label pictures with nothing of onnxferry's but the file: node classify.js model.onnx PICTURE...
import { readFileSync } from "node:fs";
import sharp from "sharp";
import { readMetadata } from "./metadata.js";
import { fitToModel } from "./resize.js";

process.env.ORT_DISABLE_TELEMETRY = "1";
const ort = await import("onnxruntime-node");

const [modelPath, ...pictures] = process.argv.slice(2);
const model = readFileSync(modelPath);
const { format_version: version, labels, preprocessing, temperature, unfamiliar_below: threshold } = readMetadata(model);
if (version > 1) throw new Error(`${modelPath} has format version ${version}, and this example reads only version 1.`);
const session = await ort.InferenceSession.create(model);

/** sharp only decodes: upright, on white, and as RGB with no colour profile applied. */
async function decode(path) {
  const upright = sharp(path, { ignoreIcc: true }).autoOrient().flatten({ background: "white" });
  const { data, info } = await upright.toColourspace("srgb").raw().toBuffer({ resolveWithObject: true });
  return { pixels: data, width: info.width, height: info.height, channels: 3 };
}

for (const source of pictures) {
  const { pixels, height, width, channels } = fitToModel(await decode(source), preprocessing);
  const { logits } = await session.run({ image: new ort.Tensor("uint8", pixels, [1, height, width, channels]) });
  const largest = logits.data.reduce((a, b) => Math.max(a, b));
  const total = logits.data.reduce((sum, logit) => sum + Math.exp((logit - largest) / temperature), 0);
  const label = labels[logits.data.indexOf(largest)];
  const unfamiliar = threshold === null ? null : largest < threshold;
  console.log(JSON.stringify({ source, label, confidence: 1 / total, unfamiliar }));
}
