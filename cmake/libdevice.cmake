# NVIDIA's GPU math library, as LLVM bitcode. It is embedded in the build.
set(BRAZE_LIBDEVICE "" CACHE FILEPATH "libdevice.10.bc; by default that of PyPI's nvidia-nvvm")
if(NOT BRAZE_LIBDEVICE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "from importlib.metadata import files; print(next(f.locate() for f in files('nvidia-nvvm') if f.name == 'libdevice.10.bc'))"
    OUTPUT_VARIABLE BRAZE_LIBDEVICE OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${BRAZE_LIBDEVICE}")
  message(FATAL_ERROR "libdevice is missing: pip install nvidia-nvvm, or set BRAZE_LIBDEVICE to a libdevice.10.bc.")
endif()
