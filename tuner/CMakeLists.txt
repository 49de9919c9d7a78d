file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/cli/")
add_library(moejit_tuner STATIC ${sources})
target_link_libraries(moejit_tuner PUBLIC moejit cuda_headers fmt::fmt-header-only nlohmann_json::nlohmann_json)

file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp)
add_executable(jit-tune ${commands})
target_link_libraries(jit-tune PRIVATE moejit_tuner CLI11::CLI11)
target_precompile_headers(jit-tune PRIVATE <CLI/CLI.hpp> <fmt/format.h> <nlohmann/json.hpp>)
set_target_properties(jit-tune PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${MOEJIT_PACKAGE_DIR} INSTALL_RPATH $ORIGIN
                                          BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS jit-tune DESTINATION moejit)
