# Lets pip take the library from a finished build of this checkout, and compile only the module for its Python.
# Sets MOEJIT_REUSED_BUILD if there is one. This runs before `project`, since the module needs that build's compiler.

set(MOEJIT_LIBRARY_BUILD ${CMAKE_CURRENT_SOURCE_DIR}/build CACHE PATH "The build whose library pip reuses")
if(NOT SKBUILD OR NOT EXISTS ${MOEJIT_LIBRARY_BUILD}/moejitBuildTargets.cmake)
  return()
endif()

load_cache(${MOEJIT_LIBRARY_BUILD} READ_WITH_PREFIX other_ CMAKE_HOME_DIRECTORY CMAKE_BUILD_TYPE CMAKE_COMMAND
           MOEJIT_SANITIZE)
file(REAL_PATH ${other_CMAKE_HOME_DIRECTORY} other_source)
file(REAL_PATH ${CMAKE_CURRENT_SOURCE_DIR} own_source)
if(NOT other_source STREQUAL own_source OR other_MOEJIT_SANITIZE OR other_CMAKE_BUILD_TYPE STREQUAL "Debug")
  message(STATUS "${MOEJIT_LIBRARY_BUILD} is not a release build of this checkout, so the library is built anew")
  return()
endif()

message(STATUS "Reusing the library in ${MOEJIT_LIBRARY_BUILD}")
set(MOEJIT_REUSED_BUILD ${MOEJIT_LIBRARY_BUILD})
set(MOEJIT_REUSED_CMAKE ${other_CMAKE_COMMAND})
set(shared_settings CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_C_FLAGS CMAKE_CXX_FLAGS CMAKE_MODULE_LINKER_FLAGS
                    fmt_DIR nlohmann_json_DIR MOEJIT_STATIC_LIBSTDCXX)
load_cache(${MOEJIT_REUSED_BUILD} READ_WITH_PREFIX other_ ${shared_settings})
foreach(setting IN LISTS shared_settings)
  set(${setting} "${other_${setting}}" CACHE STRING "" FORCE)
endforeach()
# The sources may have changed since.
execute_process(COMMAND ${MOEJIT_REUSED_CMAKE} --build ${MOEJIT_REUSED_BUILD} --target jit-tune
                COMMAND_ERROR_IS_FATAL ANY)
