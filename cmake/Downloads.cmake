# Three small libraries that environment.yml does not bring. Each function fetches one as Debian
# keeps its source, checks its sum, and sets `include_folder` and, if it has code, `library`.
if(DEFINED ENV{CONDA_PREFIX})
  set(environment $ENV{CONDA_PREFIX})
  cmake_path(IS_PREFIX environment ${CMAKE_CXX_COMPILER} in_conda)
endif()
option(SIMCLR_DOWNLOAD "Fetch libcsv, protozero and Random123 if missing; on with conda's compiler"
  ${in_conda})

# Unpacks an archive under `downloads`. Further arguments are more addresses of the same file.
set(downloads ${PROJECT_BINARY_DIR}/downloads)
function(simclr_download sum path)
  get_filename_component(name ${path} NAME)
  set(archive ${downloads}/${name})
  set(addresses https://deb.debian.org/debian/pool/main/${path}
    https://archive.debian.org/debian/pool/main/${path} ${ARGN})
  set(failures "")
  foreach(address IN LISTS addresses ITEMS "")
    if(EXISTS ${archive})
      file(SHA256 ${archive} found)
      if(found STREQUAL sum)
        file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${downloads})
        return()
      endif()
      string(APPEND failures "  What came does not have the SHA-256 sum ${sum}\n")
      file(REMOVE ${archive})
    endif()
    if(address)
      message(STATUS "Downloading ${address}")
      file(DOWNLOAD ${address} ${archive} STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
      list(POP_FRONT status code)
      if(NOT code EQUAL 0)
        string(APPEND failures "  ${address}: ${status}\n")
        file(REMOVE ${archive})
      endif()
    endif()
  endforeach()
  message(FATAL_ERROR "Cannot download ${name}. Fetch it elsewhere, and put it in ${downloads}\n"
    "${failures}")
endfunction()

function(simclr_download_csv)
  simclr_download(06fddfaca720a4be7603bad63eb1833bca5b6c5a69b42b1c518a02cda2a73aef
    libc/libcsv/libcsv_3.0.3+dfsg.orig.tar.gz)
  add_library(simclr_libcsv STATIC ${downloads}/libcsv-3.0.3/libcsv.c)
  set(include_folder ${downloads}/libcsv-3.0.3 PARENT_SCOPE)
  set(library simclr_libcsv PARENT_SCOPE)
endfunction()

function(simclr_download_protozero)
  simclr_download(6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25
    p/protozero/protozero_1.8.1.orig.tar.gz
    https://github.com/mapbox/protozero/archive/refs/tags/v1.8.1.tar.gz)
  set(include_folder ${downloads}/protozero-1.8.1/include PARENT_SCOPE)
endfunction()

function(simclr_download_Random123)
  simclr_download(0ed9bf1de7732303f35529ff9b42b0ab84e1fbeaad8ba97768440d8e2b109e87
    libr/librandom123/librandom123_1.14.0+dfsg.orig.tar.xz)
  set(include_folder ${downloads}/random123-1.14.0/include PARENT_SCOPE)
endfunction()
