file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "tile_opt.cpp$")
add_library(moejit_compiler OBJECT ${sources})
add_dependencies(moejit_compiler moejit_dialect)
target_precompile_headers(moejit_compiler PRIVATE <fmt/format.h> <mlir/Pass/Pass.h> ../dialect/tile.h)
moejit_embed(moejit_compiler prelude frontend frontend/prelude.tile)

list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
add_custom_command(
  OUTPUT passes.h.inc
  COMMAND mlir-tblgen -gen-pass-decls -name Tile ${includes} ${CMAKE_CURRENT_SOURCE_DIR}/passes/passes.td -o passes.h.inc
  DEPENDS passes/passes.td)
target_sources(moejit_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/passes.h.inc)

file(GLOB_RECURSE inputs CONFIGURE_DEPENDS *.cpp *.h *.td ../dialect/*.cpp ../dialect/*.h ../dialect/*.td)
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
  target_link_libraries(tile-opt PRIVATE moejit_compiler moejit_dialect MLIROptLib)
endif()
