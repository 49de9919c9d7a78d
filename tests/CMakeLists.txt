find_package(GTest REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(moejit-tests ${sources})
target_link_libraries(moejit-tests PRIVATE moejit_tuner GTest::gmock)
