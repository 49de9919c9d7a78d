# moejit_embed(TARGET NAME FOLDER FILES...) writes NAME.inc: one `{"path from the folder", "text"},` per file.
function(moejit_embed target name folder)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DMODE=embed -DOUTPUT=${output} -DFOLDER=${folder} "-DFILES=${ARGN}" -P
            ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

# moejit_fingerprint(TARGET NAME FILES...) writes NAME.inc: a string literal that changes when a file does.
function(moejit_fingerprint target name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DMODE=fingerprint -DOUTPUT=${output} "-DFILES=${ARGN}" -P
            ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  set(result "")
  foreach(path IN LISTS FILES)
    file(READ ${path} text)
    if(MODE STREQUAL "embed")
      cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${FOLDER} OUTPUT_VARIABLE name)
      string(APPEND result "{\"${name}\", R\"embedded(${text})embedded\"},\n")
    else()
      string(SHA256 result "${result}${text}")
    endif()
  endforeach()
  if(MODE STREQUAL "fingerprint")
    set(result "\"${result}\"\n")
  endif()
  file(WRITE ${OUTPUT} "${result}")
endif()
