execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_folder})

# Debian's DLPack is from before its table of C functions. Its authors publish the header in apache-tvm-ffi.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*(p + '/tvm_ffi/include' for p in sys.path), sep=';', end='')"
  OUTPUT_VARIABLE wheel_includes)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${wheel_includes} NO_DEFAULT_PATH REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${bindings})
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_core PRIVATE moejit moejit_tuner fmt::fmt-header-only)
target_link_options(_core PRIVATE ${MOEJIT_INSTALLED_LINK_OPTIONS})
# Debian's Python.h includes a header from there, which a compiler with a sysroot of its own would not find.
target_compile_options(_core PRIVATE -idirafter /usr/include)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${MOEJIT_PACKAGE_DIR} INSTALL_RPATH $ORIGIN
                                       BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS _core DESTINATION moejit COMPONENT module EXCLUDE_FROM_ALL)
install(FILES _moejit_cli.py DESTINATION . COMPONENT module EXCLUDE_FROM_ALL)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/moejit moejit/*)
list(REMOVE_ITEM sources __pycache__)
file(MAKE_DIRECTORY ${MOEJIT_PACKAGE_DIR})
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/moejit/${source} ${MOEJIT_PACKAGE_DIR}/${source} SYMBOLIC)
endforeach()
