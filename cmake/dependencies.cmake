# The libraries that braze links, as the target braze::dependencies. The installed package reads this too.
if(TARGET braze::dependencies)
  return()
endif()

find_package(fmt 9 REQUIRED)
find_package(TBB REQUIRED)
find_library(SLEEF_LIBRARY sleef REQUIRED)
find_package(LLVM 22.1 CONFIG QUIET HINTS ${BRAZE_LLVM_HINT} /usr/lib/llvm-22 $ENV{CONDA_PREFIX})
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "LLVM 22 is missing: install Debian's llvm-22-dev or conda-forge's llvmdev=22, "
                      "or set CMAKE_PREFIX_PATH to where it is.")
endif()

# Debian's LLVMSupport names Z3, which nothing that braze uses calls.
get_target_property(braze_support_needs LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER braze_support_needs EXCLUDE REGEX "z3")
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${braze_support_needs}")

# LLVM is linked statically with its symbols hidden: Triton loads another LLVM into the same process.
llvm_map_components_to_libnames(braze_llvm orcjit passes linker bitreader NVPTX X86CodeGen X86Desc X86Info nativecodegen)
add_library(braze::dependencies INTERFACE IMPORTED)
target_include_directories(braze::dependencies INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(braze::dependencies INTERFACE fmt::fmt TBB::tbb ${braze_llvm} ${SLEEF_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(braze::dependencies INTERFACE LINKER:--gc-sections)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize") # a sanitizer's own library must export its malloc
  target_link_options(braze::dependencies INTERFACE LINKER:--exclude-libs,ALL)
endif()
