file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/cli/")
add_library(moejit_tuner STATIC ${sources})
target_link_libraries(moejit_tuner PUBLIC moejit cuda_headers fmt::fmt-header-only nlohmann_json::nlohmann_json)
