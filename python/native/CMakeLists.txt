execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN braze
                    module.cpp graph_bindings.cpp torch_abi.cpp torch_direct.cpp torch_host.cpp torch_pool.cpp)
target_link_libraries(_native PRIVATE braze ${CMAKE_DL_LIBS})
nanobind_add_stub(_native_stub MODULE _native OUTPUT _native.pyi PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)

install(TARGETS _native LIBRARY DESTINATION braze)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION braze)
