// Label pictures with only the model file and ONNX Runtime: classify model.onnx PICTURE.ppm...
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iostream>

#include "picture.h"

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("Usage: classify model.onnx PICTURE.ppm...");
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::SessionOptions options;
  // These lines have not been run. For DirectML, with its build of ONNX Runtime and dml_provider_factory.h:
  //   options.DisableMemPattern();
  //   Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_DML(options, 0));
  // For the Ryzen AI NPU, with AMD's build. Its files take one image as normalised float32 [1, C, H, W]:
  //   options.AppendExecutionProvider_VitisAI({});
  Ort::Session session(environment, std::filesystem::path(arguments[1]).c_str(), options);

  Ort::AllocatorWithDefaultOptions allocator;
  const auto json = session.GetModelMetadata().LookupCustomMetadataMapAllocated("onnxferry", allocator);
  const Metadata metadata{json ? json.get() : ""};
  if (metadata.number("format_version") != 1 || metadata.text("input") != "uint8 NHWC")
    throw std::runtime_error("This example takes only files of format version 1 with uint8 input.");
  const auto labels = metadata.texts("labels");
  const double temperature = metadata.number("temperature");
  auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = 1;

  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const char *input_name = "image", *output_name = "logits";
  for (int at = 2; at < count; ++at) {
    auto pixels = fit_to_model(read_ppm(arguments[at]), metadata, int(shape[1]), int(shape[2]), int(shape[3])).pixels;
    const auto image = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape.data(), shape.size());
    const auto outputs = session.Run(Ort::RunOptions{}, &input_name, &image, 1, &output_name, 1);
    const float* logits = outputs[0].GetTensorData<float>();
    const float* largest = std::max_element(logits, logits + labels.size());
    double total = 0;
    for (size_t i = 0; i < labels.size(); ++i) total += std::exp((logits[i] - *largest) / temperature);
    std::cout << labels[largest - logits] << '\t' << 1 / total << '\t' << arguments[at] << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
