// The pictures in whatever was chosen, dropped or pasted. Each is { name, read }.
const PICTURE = /\.(jpe?g|jfif|png|webp|bmp|tiff?|gif|avif|heic|heif|p[bgpn]m)$/i;
const isPicture = (path) => PICTURE.test(path) && !/(^|\/)(\.|__MACOSX)/.test(path);
const byName = (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true });

export function chosen(files) {
  const kept = [...files].filter((file) => !file.webkitRelativePath || isPicture(file.webkitRelativePath));
  return kept.map((file) => ({ name: file.webkitRelativePath || file.name, read: () => file.arrayBuffer() })).sort(byName);
}

export async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? under(entry) : chosen([item.getAsFile()]);
  });
  return (await Promise.all(found)).flat().sort(byName);
}

async function under(entry) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) {
    const read = async () => (await new Promise((...ends) => entry.file(...ends))).arrayBuffer();
    return isPicture(name) ? [{ name, read }] : [];
  }
  const reader = entry.createReader();
  const entries = [];
  try {
    // A folder comes a hundred entries at a time.
    for (let part; (part = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...part);
  } catch (error) {
    return [{ name, read: () => Promise.reject(error) }];
  }
  return (await Promise.all(entries.map(under))).flat();
}
