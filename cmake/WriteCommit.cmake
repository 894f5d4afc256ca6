# cmake -DSOURCE=folder -DOUT=file -P WriteCommit.cmake writes a header that names the source's
# commit. The file is touched only when that has changed.
cmake_minimum_required(VERSION 3.22)
set(commit "$Format:%H$")  # git archive fills this in
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git describe --always --abbrev=40 --exclude=* "--dirty=, with changes"
    WORKING_DIRECTORY ${SOURCE} OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit MATCHES "^[0-9a-f]+")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUT} CONTENT "#define SIMCLR_COMMIT \"@commit@\"\n" @ONLY)
