file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "tile_opt.cpp$")
add_library(moejit_compiler OBJECT ${sources})
add_dependencies(moejit_compiler moejit_dialect)
target_precompile_headers(moejit_compiler PRIVATE <fmt/format.h> <mlir/Pass/Pass.h> ../dialect/tile.h)
moejit_embed(moejit_compiler prelude frontend frontend/prelude.tile)

file(GLOB_RECURSE inputs CONFIGURE_DEPENDS *.cpp *.h ../dialect/*.cpp ../dialect/*.h ../dialect/*.td)
# These set the options of a compile, or give a signature that the cache keeps.
foreach(file cuda/assembler.cpp cuda/nvrtc.cpp jit/program.cpp variants/sort.cpp)
  list(APPEND inputs ${PROJECT_SOURCE_DIR}/runtime/${file})
endforeach()
moejit_fingerprint(moejit_compiler fingerprint ${inputs})

llvm_map_components_to_libnames(llvm_libraries NVPTXCodeGen NVPTXDesc NVPTXInfo Passes FrontendOpenMP BitReader
                                BitWriter AsmParser)
target_link_libraries(
  moejit_compiler
  PUBLIC moejit_dialect
         MLIRArithToLLVM
         MLIRBuiltinToLLVMIRTranslation
         MLIRControlFlowToLLVM
         MLIRLLVMToLLVMIRTranslation
         MLIRNVVMToLLVMIRTranslation
         MLIRSCFToControlFlow
         MLIRTransforms
         ${llvm_libraries}
         fmt::fmt-header-only)

if(MOEJIT_BUILD_TESTS)
  add_executable(tile-opt tile_opt.cpp)
  target_link_libraries(tile-opt PRIVATE moejit_compiler moejit_dialect MLIRParser CLI11::CLI11)
endif()
