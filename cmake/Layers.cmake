# The layers' names, for scripts/tidy.py.
file(WRITE ${PROJECT_BINARY_DIR}/layers.txt "")

# simclr_add_layer(TARGET [USES targets...] [PUBLIC libraries...] [PRIVATE libraries...]
#                  [EXCLUDE files...] [SUBFOLDERS folders...] [SEPARATE_FILES])
#
# Makes the calling folder a layer: a static library of its *.cpp, or an interface library if it has
# none. The build fails if one of its files includes a project header that belongs neither to this
# layer nor to one that it uses, directly or indirectly.
#
#   USES        Lower layers, linked publicly. They must be defined already, which rules out cycles.
#               A target that is not a layer stands for its folder and everything below it.
#   EXCLUDE     Sources that another target compiles. Their includes are still checked.
#   SUBFOLDERS  Folders that are part of this layer. Any other subfolder is not.
#   SEPARATE_FILES  SIMCLR_UNITY_BUILD does not apply to this layer.
function(simclr_add_layer target)
  cmake_parse_arguments(ARG "SEPARATE_FILES" "" "USES;PUBLIC;PRIVATE;EXCLUDE;SUBFOLDERS" ${ARGN})
  if(ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${target}: unknown arguments: ${ARG_UNPARSED_ARGUMENTS}")
  endif()

  set(files "")
  set(allowed "")  # regular expressions for folders
  foreach(name IN ITEMS . ${ARG_SUBFOLDERS})
    get_filename_component(folder ${name} ABSOLUTE)
    file(GLOB found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
      ${folder}/[!.]*.cpp ${folder}/[!.]*.h ${folder}/[!.]*.cu ${folder}/[!.]*.cuh)
    list(APPEND files ${found})
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    list(APPEND allowed ${folder})
  endforeach()

  foreach(lower IN LISTS ARG_USES)
    if(NOT TARGET ${lower})
      message(FATAL_ERROR "${target} uses ${lower}, which is not defined before it.")
    endif()
    get_target_property(folders ${lower} SIMCLR_ALLOWED_FOLDERS)
    if(NOT folders)
      get_target_property(folder ${lower} SOURCE_DIR)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      set(folders ${folder} ${folder}/.*)
    endif()
    list(APPEND allowed ${folders})
  endforeach()
  list(REMOVE_DUPLICATES allowed)

  # The check is a target of its own. As part of the library it would wait until the lower layers
  # are built, and the library's objects with it.
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${target}.includes_checked)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake)
  list(TRANSFORM files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE paths)
  add_custom_command(OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DLAYER=${target} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${paths}"
      "-DALLOWED=${allowed}" -DSTAMP=${stamp} -P ${script}
    DEPENDS ${paths} ${script}
    COMMENT "Checking the includes of ${target}" VERBATIM)
  add_custom_target(${target}_includes DEPENDS ${stamp})

  list(FILTER files INCLUDE REGEX "\\.cpp$")
  list(REMOVE_ITEM files ${ARG_EXCLUDE})
  if(files)
    add_library(${target} STATIC ${files})
    target_link_libraries(${target} PUBLIC ${ARG_USES} ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
    if(SIMCLR_UNITY_BUILD AND NOT ARG_SEPARATE_FILES)
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
  else()
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ${ARG_USES} ${ARG_PUBLIC})
  endif()
  add_dependencies(${target} ${target}_includes)
  # With OPTIMIZE_DEPENDENCIES, Make too compiles the layers side by side.
  set_target_properties(${target} PROPERTIES
    SIMCLR_ALLOWED_FOLDERS "${allowed}" OPTIMIZE_DEPENDENCIES ON)
  file(APPEND ${PROJECT_BINARY_DIR}/layers.txt "${target}\n")
endfunction()
