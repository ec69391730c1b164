// From RGB pixels to the model's input, as docs/model-file.md specifies.
const sinc = (x) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));
const FILTERS = {
  bilinear: [1, (x) => 1 - x],
  bicubic: [2, (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2)],
  lanczos: [3, (x) => sinc(x) * sinc(x / 3)],
};

/** For each of `count` new pixels over [start, end) of `length` old ones: [old pixel, weight] pairs. */
function taps(length, [start, end], count, interpolation) {
  const step = (end - start) / count;
  return Array.from({ length: count }, (_, index) => {
    const centre = start + (index + 0.5) * step;
    if (interpolation === "nearest") return [[Math.floor(centre), 1]];
    const [radius, filter] = FILTERS[interpolation];
    const spread = Math.max(step, 1);
    const pairs = [];
    for (let old = Math.max(0, Math.floor(centre - radius * spread)); old < length; old++) {
      const distance = (old + 0.5 - centre) / spread;
      if (distance >= radius) break;
      if (distance > -radius) pairs.push([old, filter(Math.abs(distance))]);
    }
    const total = pairs.reduce((sum, [, weight]) => sum + weight, 0);
    return pairs.map(([old, weight]) => [old, weight / total]);
  });
}

function paint(width, height, channels, level) {
  const pixels = new Uint8Array(width * height * channels);
  for (let y = 0, at = 0; y < height; y++)
    for (let x = 0; x < width; x++)
      for (let c = 0; c < channels; c++) pixels[at++] = Math.min(255, Math.max(0, Math.round(level(x, y, c))));
  return { pixels, width, height, channels };
}

const pixel = ({ pixels, width, channels }, x, y, c) => pixels[(y * width + x) * channels + c];
const weighted = (pairs, level) => pairs.reduce((sum, [old, weight]) => sum + weight * level(old), 0);

function resize(image, width, height, interpolation, across = [0, image.width], down = [0, image.height]) {
  const columns = taps(image.width, across, width, interpolation);
  const rows = taps(image.height, down, height, interpolation);
  const narrow = paint(width, image.height, image.channels, (x, y, c) => weighted(columns[x], (old) => pixel(image, old, y, c)));
  return paint(width, height, image.channels, (x, y, c) => weighted(rows[y], (old) => pixel(narrow, x, old, c)));
}

const roundToEven = (value) => (value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value));

function crop(image, width, height, interpolation, fraction) {
  let [fullWidth, fullHeight] = [width, height].map((side) => Math.floor(side / fraction + 1e-9));
  if (fullWidth * image.height >= fullHeight * image.width) fullHeight = Math.floor((fullWidth * image.height) / image.width);
  else fullWidth = Math.floor((fullHeight * image.width) / image.height);
  const span = (side, full, old) => [0, side].map((edge) => ((roundToEven((full - side) / 2) + edge) * old) / full);
  return resize(image, width, height, interpolation, span(width, fullWidth, image.width), span(height, fullHeight, image.height));
}

function pad(image, width, height, interpolation) {
  const scale = Math.min(width / image.width, height / image.height);
  const sides = [image.width, image.height].map((side) => Math.max(1, roundToEven(side * scale)));
  const fitted = resize(image, ...sides, interpolation);
  const [left, top] = [(width - fitted.width) >> 1, (height - fitted.height) >> 1];
  const inside = (x, y) => x >= 0 && y >= 0 && x < fitted.width && y < fitted.height;
  return paint(width, height, image.channels, (x, y, c) => (inside(x - left, y - top) ? pixel(fitted, x - left, y - top, c) : 0));
}

function hasDarkBorder(image) {
  const border = [];
  for (let x = 0; x < image.width; x++) border.push(pixel(image, x, 0, 0), pixel(image, x, image.height - 1, 0));
  for (let y = 0; y < image.height; y++) border.push(pixel(image, 0, y, 0), pixel(image, image.width - 1, y, 0));
  return border.filter((level) => level < 32).length >= 0.15 * border.length;
}

export function fitToModel(rgb, { size: [height, width], channels, style, resize: mode, interpolation, crop_fraction }) {
  const grey = (x, y) => (19595 * pixel(rgb, x, y, 0) + 38470 * pixel(rgb, x, y, 1) + 7471 * pixel(rgb, x, y, 2)) / 65536;
  const image = channels === 1 ? paint(rgb.width, rgb.height, 1, grey) : rgb;
  if (style === "centred") {
    if (image.width === width && image.height === height && hasDarkBorder(image)) return image;
    throw new Error(`This example does not centre objects: give a ${width}x${height} picture, light on black.`);
  }
  if (mode === "crop") return crop(image, width, height, interpolation, crop_fraction);
  return (mode === "pad" ? pad : resize)(image, width, height, interpolation);
}
