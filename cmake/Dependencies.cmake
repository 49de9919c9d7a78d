# Finds NVIDIA's headers and assembler, and the small libraries that only the library and jit-tune need.

find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

# NVIDIA's wheels unpack into nvidia/cu13 on Python's path. CUDAToolkit_ROOT names any other copy.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*(p + '/nvidia/cu13' for p in sys.path), sep=';', end='')"
  OUTPUT_VARIABLE wheel_roots)
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} ${wheel_roots} /usr/local/cuda)
add_library(cuda_headers INTERFACE)
foreach(header cuda.h nvrtc.h nvPTXCompiler.h)
  find_path(${header}_DIR ${header} HINTS ${cuda_roots} PATH_SUFFIXES include REQUIRED)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${${header}_DIR})
endforeach()
find_library(NVPTXCOMPILER_LIBRARY nvptxcompiler_static HINTS ${cuda_roots} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR HINTS ${nvrtc.h_DIR}/.. PATH_SUFFIXES lib lib64
             REQUIRED)
cmake_path(GET NVRTC_LIBRARY PARENT_PATH MOEJIT_NVRTC_DIR)
