function(add_fuzzer name)
  add_executable(${name} ${name}.cpp ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE braze Boost::headers fmt::fmt)
endfunction()

add_fuzzer(fuzz_graphs random_graph.cpp reference.cpp)

# These get their main from libFuzzer, and `./dev sanitize` builds them.
foreach(name fuzz_parser fuzz_cache)
  add_fuzzer(${name})
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
