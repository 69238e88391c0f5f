# LLVM is linked statically with its symbols hidden: Triton loads another LLVM into the same process.
find_package(LLVM 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22 $ENV{CONDA_PREFIX})
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "LLVM 22 is missing: install Debian's llvm-22-dev or conda-forge's llvmdev=22, "
                      "or set CMAKE_PREFIX_PATH to where it is.")
endif()

llvm_map_components_to_libnames(llvm_libraries orcjit passes linker bitreader NVPTX X86CodeGen X86Desc X86Info nativecodegen)
add_library(braze_llvm INTERFACE)
target_include_directories(braze_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(braze_llvm INTERFACE ${llvm_libraries})
target_link_options(braze_llvm INTERFACE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

# Debian's LLVMSupport names Z3, which nothing that braze uses calls.
get_target_property(support_needs LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER support_needs EXCLUDE REGEX "z3")
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support_needs}")
