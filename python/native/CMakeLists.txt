execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

execute_process(COMMAND ${Python_EXECUTABLE} -c "import numpy; print(numpy.get_include())"
                OUTPUT_VARIABLE numpy_include OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB native_sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN braze ${native_sources})
target_include_directories(_native SYSTEM PRIVATE ${numpy_include})
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS "BRAZE_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(_native PRIVATE braze Boost::headers ${CMAKE_DL_LIBS})
nanobind_add_stub(_native_stub MODULE _native OUTPUT _native.pyi PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)

install(TARGETS _native LIBRARY DESTINATION braze)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION braze)
