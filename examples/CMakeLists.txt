# Also a project of its own, against an installed moejit:
#
#   cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX -DCUDA_INCLUDE=/usr/local/cuda/include
cmake_minimum_required(VERSION 3.24)
project(moejit-examples LANGUAGES CXX)

if(NOT TARGET moejit::moejit)
  find_package(moejit REQUIRED)
endif()
find_path(CUDA_INCLUDE cuda.h HINTS ${cuda.h_DIR} /usr/local/cuda/include REQUIRED)

foreach(name kernels layer)
  add_executable(${name}-example ${name}.cpp)
  target_include_directories(${name}-example SYSTEM PRIVATE ${CUDA_INCLUDE})
  target_link_libraries(${name}-example PRIVATE moejit::moejit ${CMAKE_DL_LIBS})
endforeach()
