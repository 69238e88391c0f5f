find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(braze_tests ${test_sources})
target_include_directories(braze_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(braze_tests PRIVATE -O1)
llvm_map_components_to_libnames(aarch64_libraries AArch64CodeGen AArch64Desc AArch64Info)
target_link_libraries(braze_tests PRIVATE ${aarch64_libraries} braze Boost::headers fmt::fmt GTest::gmock GTest::gtest_main)
add_test(NAME braze_tests COMMAND braze_tests)
