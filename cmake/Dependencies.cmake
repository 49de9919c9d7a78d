# Finds what only the library and jit-tune need: MLIR, NVIDIA's headers and assembler, and small libraries.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "moejit needs MLIR 22, but MLIR_DIR=${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
endif()

# Distributions link MLIR's archives to the shared LLVM, which is 150 MB and would clash with the copy
# inside Triton. Link the few static components instead.
foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" LLVMSupport)
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()

# A manylinux wheel may not need the system's zstd.
find_library(ZSTD_ARCHIVE libzstd.a)
if(ZSTD_ARCHIVE)
  get_target_property(libraries LLVMSupport INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "^zstd::libzstd_shared$" ${ZSTD_ARCHIVE})
  set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
endif()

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
