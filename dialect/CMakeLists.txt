add_library(moejit_dialect OBJECT dependence.cpp dialect.cpp layout.cpp role_verifiers.cpp verifiers.cpp)

function(generate output)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/ops.td -o ${output}
    DEPENDS ops.td types.td)
  target_sources(moejit_dialect PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output})
endfunction()

foreach(part dialect op typedef attrdef enum)
  set(filter "")
  if(part MATCHES "def$")
    set(filter -${part}s-dialect=tile)
  endif()
  generate(${part}.h.inc -gen-${part}-decls ${filter})
  generate(${part}.cpp.inc -gen-${part}-defs ${filter})
endforeach()

target_include_directories(moejit_dialect SYSTEM PUBLIC ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(moejit_dialect PUBLIC MLIRArithDialect MLIRMathDialect MLIRSCFDialect)
