# Sets `variable`, unless it is set, to the file of an installed Python distribution whose path ends in `suffix`.
function(find_pypi_file variable distribution suffix)
  set(${variable} "" CACHE FILEPATH "${suffix}; by default that of PyPI's ${distribution}")
  if(NOT ${variable})
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
              "from importlib.metadata import files; print(next(f.locate() for f in files('${distribution}') if str(f).endswith('${suffix}')))"
      OUTPUT_VARIABLE ${variable} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(NOT EXISTS "${${variable}}")
    message(FATAL_ERROR "${suffix} is missing: pip install ${distribution}, or set ${variable} to that file.")
  endif()
  set(${variable} ${${variable}} PARENT_SCOPE)
endfunction()
