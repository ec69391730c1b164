// From a picture to the model's input, as docs/model-file.md describes.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>

#include "metadata.h"

struct Picture {
  int width, height, channels;
  std::vector<uint8_t> pixels = std::vector<uint8_t>(size_t(width) * height * channels);
};

// An app has a decoder of its own, such as WIC. This reads binary PPM.
inline Picture read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("Cannot open " + path + ".");
  std::string magic;
  int width = 0, height = 0, white = 0;
  for (file >> magic; (file >> std::ws).peek() == '#';) file.ignore(4096, '\n');
  (file >> width >> height >> white).get();
  if (magic != "P6" || white != 255 || width < 1 || height < 1) throw std::runtime_error(path + " is not an 8-bit PPM.");
  Picture picture{width, height, 3};
  if (!file.read(reinterpret_cast<char*>(picture.pixels.data()), picture.pixels.size()))
    throw std::runtime_error(path + " is cut short.");
  return picture;
}

// Resamples each row's span to `count` pixels, and transposes. Twice over, that resizes.
inline Picture resample(const Picture& in, double from, double to, int count, bool cubic) {
  Picture out{in.height, count, in.channels};
  const double step = (to - from) / count, spread = std::max(step, 1.0), reach = (1 + cubic) * spread;
  for (int i = 0; i < count; ++i) {
    const double centre = from + (i + 0.5) * step;
    const int first = std::max(0, int(centre - reach + 0.5)), end = std::min(in.width, int(centre + reach + 0.5));
    std::vector<double> weights;
    double total = 0;
    for (int j = first; j < end; ++j) {
      const double x = std::abs(j + 0.5 - centre) / spread;
      const double curve = x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
      total += weights.emplace_back(cubic ? curve : std::max(0.0, 1 - x));
    }
    for (size_t row = 0; row < size_t(in.height); ++row)
      for (int c = 0; c < in.channels; ++c) {
        double sum = 0;
        for (int j = first; j < end; ++j) sum += weights[j - first] * in.pixels[(row * in.width + j) * in.channels + c];
        out.pixels[(size_t(i) * in.height + row) * in.channels + c] = uint8_t(std::clamp(sum / total + 0.5, 0.0, 255.0));
      }
  }
  return out;
}

inline bool has_dark_border(const Picture& in) {
  auto is_dark = [&](int x, int y) { return in.pixels[(size_t(y) * in.width + x) * in.channels] < 32; };
  int dark = 0;
  for (int x = 0; x < in.width; ++x) dark += is_dark(x, 0) + is_dark(x, in.height - 1);
  for (int y = 0; y < in.height; ++y) dark += is_dark(0, y) + is_dark(in.width - 1, y);
  return dark >= 0.15 * 2 * (in.width + in.height);
}

inline Picture fit_to_model(Picture in, const Metadata& metadata, int height, int width, int channels) {
  const std::string resize = metadata.text("resize"), interpolation = metadata.text("interpolation");
  if (resize == "pad" || (interpolation != "bilinear" && interpolation != "bicubic"))
    throw std::runtime_error("This example only stretches and crops, with bilinear or bicubic weights.");
  if (channels == 1) {
    Picture grey{in.width, in.height, 1};
    const uint8_t* rgb = in.pixels.data();
    for (uint8_t& level : grey.pixels) level = uint8_t(0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] + 0.5), rgb += 3;
    in = grey;
  }
  if (metadata.text("style") == "centred" && (in.width != width || in.height != height || !has_dark_border(in)))
    throw std::runtime_error("This example does not centre objects: give a picture of the model's size, light on black.");
  int64_t full_width = width, full_height = height;
  if (resize == "crop") {
    const double fraction = metadata.number("crop_fraction");
    full_width = int64_t(width / fraction + 1e-9), full_height = int64_t(height / fraction + 1e-9);
    if (full_width * in.height >= full_height * in.width) full_height = full_width * in.height / in.width;
    else full_width = full_height * in.width / in.height;
  }
  auto pass = [&](const Picture& source, int count, int64_t full) {
    const double offset = std::nearbyint((full - count) / 2.0), scale = double(source.width) / full;
    return resample(source, offset * scale, (offset + count) * scale, count, interpolation == "bicubic");
  };
  return pass(pass(in, width, full_width), height, full_height);
}
