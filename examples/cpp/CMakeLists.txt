cmake_minimum_required(VERSION 3.20)
project(classify CXX)

find_package(onnxruntime REQUIRED)
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_include_directories(classify PRIVATE ${ORT_HEADERS})
target_link_libraries(classify PRIVATE onnxruntime::onnxruntime)
# ONNX Runtime may come with a newer C++ library than the compiler's.
target_link_directories(classify PRIVATE $<TARGET_FILE_DIR:onnxruntime::onnxruntime>)
