// ONNX Runtime's JavaScript API does not show a model's metadata, so this reads it from the protobuf.
const METADATA_PROPS = 14;
const LENGTH_DELIMITED = 2;

/** Yields [number, bytes] for each field that holds text or a message. A model's other fields are integers. */
function* fields(bytes) {
  let at = 0;
  function varint() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      if (!(bytes[at++] & 128)) return value;
    }
  }
  while (at < bytes.length) {
    const [tag, value] = [varint(), varint()];
    if (tag % 8 === LENGTH_DELIMITED) yield [tag >> 3, bytes.subarray(at, (at += value))];
  }
}

export function readMetadata(model) {
  for (const [number, entry] of fields(model)) {
    if (number !== METADATA_PROPS) continue;
    const { 1: key, 2: value } = Object.fromEntries(fields(entry));
    if (String(key) !== "onnxferry") continue;
    const metadata = JSON.parse(value);
    if (metadata.format_version !== 1) throw new Error(`Format version ${metadata.format_version} is too new.`);
    return metadata;
  }
  throw new Error("This file was not exported by onnxferry.");
}
