file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
add_library(moejit_simulator SHARED ${sources})
target_link_libraries(moejit_simulator PUBLIC moejit PRIVATE fmt::fmt-header-only)
target_precompile_headers(moejit_simulator PRIVATE <fmt/format.h> <functional> <map> <variant>)
# Python loads it after torch, which has brought the system's libstdc++.
target_link_options(moejit_simulator PRIVATE ${MOEJIT_INSTALLED_LINK_OPTIONS})
# `pytest --simulate` looks for it beside the module. It is not installed.
set_target_properties(moejit_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${MOEJIT_PACKAGE_DIR})
