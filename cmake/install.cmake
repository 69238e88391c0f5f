# The component "cpp": the static library, its headers, and the package that `find_package(braze)` reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(component COMPONENT cpp)
if(SKBUILD)
  list(APPEND component EXCLUDE_FROM_ALL) # a wheel holds only the Python package
endif()
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/braze)
set(bundled_folder ${CMAKE_INSTALL_INCLUDEDIR}/braze/bundled)

install(TARGETS braze EXPORT braze ARCHIVE ${component} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${bundled_folder})
install(DIRECTORY include/ TYPE INCLUDE ${component})
install(DIRECTORY ${PROJECT_BINARY_DIR}/bundled/ DESTINATION ${bundled_folder} ${component})
install(FILES NOTICE.md TYPE DOC ${component})
install(DIRECTORY licenses TYPE DOC ${component})
install(EXPORT braze NAMESPACE braze:: FILE braze-targets.cmake DESTINATION ${package_folder} ${component})

configure_file(cmake/braze-config.cmake.in braze-config.cmake @ONLY)
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/braze-config.cmake ${PROJECT_BINARY_DIR}/braze-config-version.cmake
              cmake/dependencies.cmake DESTINATION ${package_folder} ${component})
