file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(moejit SHARED ${sources})
add_library(moejit::moejit ALIAS moejit)
target_precompile_headers(moejit PRIVATE <fmt/format.h> <filesystem> <functional> <map> <mutex> <variant>)

file(GLOB_RECURSE templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/templates/*.tile ${PROJECT_SOURCE_DIR}/templates/*.cu)
moejit_embed(moejit templates ${PROJECT_SOURCE_DIR}/templates ${templates})
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/*.json)
moejit_embed(moejit tables ${PROJECT_SOURCE_DIR}/configs ${tables})

target_link_libraries(moejit PRIVATE moejit_compiler moejit_dialect ${NVPTXCOMPILER_LIBRARY} cuda_headers
                                     nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(moejit SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_options(moejit PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Threads may outlive the static objects, and the library has handlers for exit and fork. See support/exit_guard.h.
target_link_options(moejit PRIVATE LINKER:--wrap=__cxa_atexit LINKER:-z,nodelete)
# A sanitizer's functions come from the program that loads the library.
if(NOT MOEJIT_SANITIZE)
  target_link_options(moejit PRIVATE LINKER:-z,defs)
endif()

# NVRTC is opened at run time: from a folder beside the library, from one of NVIDIA's wheels, or from the toolkit.
# The run path names no folder of the build, since anyone may make that folder again once it is deleted.
file(MAKE_DIRECTORY ${MOEJIT_PACKAGE_DIR})
file(CREATE_LINK ${MOEJIT_NVRTC_DIR} ${MOEJIT_PACKAGE_DIR}/moejit-nvrtc SYMBOLIC)
set_target_properties(
  moejit
  PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${MOEJIT_PACKAGE_DIR}
             LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
             BUILD_WITH_INSTALL_RPATH ON
             INSTALL_RPATH
             "$ORIGIN/moejit-nvrtc;$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cuda_nvrtc/lib;/usr/local/cuda/lib64")
