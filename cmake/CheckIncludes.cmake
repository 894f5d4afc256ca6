# Run by simclr_add_layer. Touches STAMP if every #include "folder/file" in FILES names one of the
# ALLOWED folders, and otherwise fails with a list of those that do not.
cmake_minimum_required(VERSION 3.22)

list(JOIN ALLOWED "|" pattern)
set(violations "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  string(REGEX MATCHALL "\n[ \t]*#[ \t]*include[ \t]*\"[^\"\n]+\"" directives "\n${text}")
  foreach(directive IN LISTS directives)
    string(REGEX MATCH "\"(.+)\"" quoted "${directive}")
    cmake_path(GET CMAKE_MATCH_1 PARENT_PATH folder)
    if(folder AND NOT folder MATCHES "^(${pattern})$")
      file(RELATIVE_PATH name ${ROOT} ${path})
      string(APPEND violations "  ${name} includes ${quoted}\n")
    endif()
  endforeach()
endforeach()

if(violations)
  list(JOIN ALLOWED ", " folders)
  message(FATAL_ERROR "${LAYER} includes headers of a layer that it does not use:\n${violations}"
    "It may include only from these folders:\n  ${folders}\n"
    "Move the code, or add a lower layer to USES in the folder's CMakeLists.txt.")
endif()
file(TOUCH ${STAMP})
