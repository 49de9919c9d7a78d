find_package(GTest REQUIRED)
add_subdirectory(driver)
add_subdirectory(fuzz)
add_subdirectory(simulator)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS main.cpp *_test.cpp)
add_executable(moejit-tests ${sources})
target_link_libraries(moejit-tests PRIVATE moejit_fuzz moejit_simulator moejit_tuner GTest::gmock ${CMAKE_DL_LIBS})
target_precompile_headers(moejit-tests PRIVATE <fmt/format.h> <gmock/gmock.h> <nlohmann/json.hpp> <random>)

file(GLOB recordings CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tuner/timings tuner/timings/*.xz)
foreach(recording IN LISTS recordings)
  cmake_path(GET recording STEM LAST_ONLY name)
  execute_process(COMMAND xz --decompress --stdout ${CMAKE_CURRENT_SOURCE_DIR}/tuner/timings/${recording}
                  OUTPUT_FILE ${CMAKE_CURRENT_BINARY_DIR}/${name} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
set_source_files_properties(formats/formats_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            MOEJIT_SAMPLES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/formats")
set_source_files_properties(tuner/search_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            MOEJIT_TIMINGS_DIR="${CMAKE_CURRENT_BINARY_DIR}")
set_source_files_properties(simulator/triton_programs_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            MOEJIT_TRITON_PROGRAMS_DIR="${PROJECT_SOURCE_DIR}/../shared/blackwell/ptx")
