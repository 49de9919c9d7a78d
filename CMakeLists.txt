cmake_minimum_required(VERSION 3.24)
project(moejit VERSION 0.2.0 LANGUAGES C CXX)

option(MOEJIT_BUILD_TESTS "Build tile-opt, the examples and the tests" ON)
option(MOEJIT_BUILD_PYTHON "Build the Python module" ON)
set(MOEJIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The build tree's package folder has the installed layout, so tests import it in place.
set(MOEJIT_PACKAGE_DIR ${PROJECT_BINARY_DIR}/package/moejit)

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Sanitize.cmake)

# No contraction: the interpreter must round alike on every host.
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections -ffp-contract=off)
add_compile_definitions(MOEJIT_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

add_subdirectory(dialect)
add_subdirectory(compiler)
add_subdirectory(runtime)
add_subdirectory(tuner)
if(MOEJIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(MOEJIT_BUILD_TESTS)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
include(cmake/Install.cmake)
