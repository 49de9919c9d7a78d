add_executable(kernels-example kernels.cpp)
target_link_libraries(kernels-example PRIVATE moejit cuda_headers ${CMAKE_DL_LIBS})
