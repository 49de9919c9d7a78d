cmake_minimum_required(VERSION 3.24)
include(cmake/ReuseBuild.cmake)
project(moejit VERSION 0.2.0 LANGUAGES C CXX)

option(MOEJIT_BUILD_TESTS "Build tile-opt, the examples and the tests" ON)
option(MOEJIT_BUILD_PYTHON "Build the Python module" ON)
option(MOEJIT_STATIC_LIBSTDCXX "Link the C++ library into what is installed, for a compiler that is newer than the system" OFF)
set(MOEJIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Otherwise a dependency's choice of it reaches our targets at the second configuration, which compiles them again.
set(THREADS_PREFER_PTHREAD_FLAG ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The build tree's package folder has the installed layout, so tests import it in place.
set(MOEJIT_PACKAGE_DIR ${PROJECT_BINARY_DIR}/package/moejit)

if(NOT MOEJIT_REUSED_BUILD)
  include(cmake/Mlir.cmake) # First, since its error tells how to get the rest too.
endif()
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
include(cmake/Embed.cmake)
include(cmake/Sanitize.cmake)

# No contraction: the interpreter must round alike on every host.
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections -ffp-contract=off)
# Link with GNU ld. lld leaves the assembler's .ctors sections unrun, which crashes it.
# LLVM names Z3 and other libraries that nothing here calls.
add_link_options(-pthread LINKER:--gc-sections LINKER:--as-needed)
# LD_LIBRARY_PATH comes before a run path, but not before the older kind that conda-forge's linker writes by default.
add_link_options(LINKER:--enable-new-dtags)
if(MOEJIT_STATIC_LIBSTDCXX)
  set(MOEJIT_INSTALLED_LINK_OPTIONS -static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
endif()
add_compile_definitions(MOEJIT_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

if(MOEJIT_REUSED_BUILD)
  include(${MOEJIT_REUSED_BUILD}/moejitBuildTargets.cmake)
  install(CODE "execute_process(COMMAND [[${MOEJIT_REUSED_CMAKE}]] --install [[${MOEJIT_REUSED_BUILD}]] --component library
                                --prefix \"\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)" COMPONENT library)
else()
  include(cmake/Dependencies.cmake)
  add_subdirectory(dialect)
  add_subdirectory(compiler)
  add_subdirectory(runtime)
  add_subdirectory(tuner)
  include(cmake/Install.cmake)
endif()
if(MOEJIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(MOEJIT_BUILD_TESTS)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
