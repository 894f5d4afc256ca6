# Three small libraries that environment.yml does not bring. Each function fetches one as Debian
# keeps its source, checks its sum, and sets `include_folder` and, if it has code, `library`.
if(DEFINED ENV{CONDA_PREFIX})
  set(in_conda ON)
endif()
option(SIMCLR_DOWNLOAD "Fetch libcsv, protozero and Random123 if missing; on under conda" ${in_conda})

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

# Sets `source`. Further arguments are more addresses of the same file.
macro(simclr_download name sum path)
  message(STATUS "Fetching ${name}; offline, set FETCHCONTENT_SOURCE_DIR_${name} to its source")
  FetchContent_Declare(${name}
    URL https://deb.debian.org/debian/pool/main/${path}
        https://archive.debian.org/debian/pool/main/${path} ${ARGN}
    URL_HASH SHA256=${sum} SOURCE_SUBDIR no-build)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source)
endmacro()

function(simclr_download_csv)
  simclr_download(CSV 06fddfaca720a4be7603bad63eb1833bca5b6c5a69b42b1c518a02cda2a73aef
    libc/libcsv/libcsv_3.0.3+dfsg.orig.tar.gz)
  add_library(simclr_libcsv STATIC ${source}/libcsv.c)
  set(include_folder ${source} PARENT_SCOPE)
  set(library simclr_libcsv PARENT_SCOPE)
endfunction()

function(simclr_download_protozero)
  simclr_download(PROTOZERO 6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25
    p/protozero/protozero_1.8.1.orig.tar.gz
    https://github.com/mapbox/protozero/archive/refs/tags/v1.8.1.tar.gz)
  set(include_folder ${source}/include PARENT_SCOPE)
endfunction()

function(simclr_download_Random123)
  simclr_download(RANDOM123 0ed9bf1de7732303f35529ff9b42b0ab84e1fbeaad8ba97768440d8e2b109e87
    libr/librandom123/librandom123_1.14.0+dfsg.orig.tar.xz)
  set(include_folder ${source}/include PARENT_SCOPE)
endfunction()
