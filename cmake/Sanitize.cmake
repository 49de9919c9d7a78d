# Instruments every target with MOEJIT_SANITIZE, and sets MOEJIT_FUZZ if libFuzzer can run on the result.

set(MOEJIT_FUZZ OFF)
if(NOT MOEJIT_SANITIZE)
  return()
endif()

add_compile_options(-fsanitize=${MOEJIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
add_link_options(-fsanitize=${MOEJIT_SANITIZE})

if(MOEJIT_SANITIZE MATCHES "address")
  # LLVM's headers would poison its pools, and its uninstrumented archives would never lift that.
  add_compile_definitions(__asan_poison_memory_region=__asan_unpoison_memory_region)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    set(MOEJIT_FUZZ ON)
    add_compile_options(-fsanitize=fuzzer-no-link)
  endif()
endif()
