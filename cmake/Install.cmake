# `cmake --install` uses the usual folders. The component "library", for wheels, keeps everything in the Python
# package's folder.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
write_basic_package_version_file(moejitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set_target_properties(jit-tune PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
target_link_options(moejit PRIVATE ${MOEJIT_INSTALLED_LINK_OPTIONS})
target_link_options(jit-tune PRIVATE ${MOEJIT_INSTALLED_LINK_OPTIONS})
target_compile_features(moejit INTERFACE cxx_std_20)

# Further arguments go to each `install`.
function(install_library exports programs libraries headers package)
  install(TARGETS jit-tune DESTINATION ${programs} ${ARGN})
  install(TARGETS moejit EXPORT ${exports} DESTINATION ${libraries} ${ARGN} INCLUDES DESTINATION ${headers})
  install(DIRECTORY include/moejit DESTINATION ${headers} ${ARGN})
  install(EXPORT ${exports} NAMESPACE moejit:: FILE moejitConfig.cmake DESTINATION ${package} ${ARGN})
  install(FILES ${PROJECT_BINARY_DIR}/moejitConfigVersion.cmake DESTINATION ${package} ${ARGN})
endfunction()

install_library(wheel moejit moejit moejit/include moejit/cmake COMPONENT library EXCLUDE_FROM_ALL)
install_library(system ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                ${CMAKE_INSTALL_LIBDIR}/cmake/moejit)
# A wheel gets NVRTC from PyTorch. This copy takes the place of the build's, which may be deleted.
file(GLOB nvrtc_files ${MOEJIT_NVRTC_DIR}/libnvrtc.so.* ${MOEJIT_NVRTC_DIR}/libnvrtc-builtins.so.*)
install(FILES ${nvrtc_files} DESTINATION ${CMAKE_INSTALL_LIBDIR}/moejit-nvrtc)

# What the Python module links to. See ReuseBuild.cmake.
export(TARGETS moejit moejit_tuner cuda_headers FILE moejitBuildTargets.cmake)
