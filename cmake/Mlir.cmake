# Finds MLIR 22, and makes its targets link statically.

find_package(MLIR QUIET CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  set(found "none was found")
  if(MLIR_FOUND)
    set(found "${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
  endif()
  message(FATAL_ERROR "moejit needs MLIR 22, but ${found}. Do one of these:\n"
                      "  - In a checkout, run scripts/demo.sh, which installs it without root. pip then reuses that build.\n"
                      "  - On Debian, run: apt install libmlir-22-dev mlir-22-tools llvm-22-dev\n"
                      "  - Set MLIR_DIR to the folder lib/cmake/mlir of another copy, such as conda-forge's mlir=22.\n")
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
