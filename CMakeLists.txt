cmake_minimum_required(VERSION 3.20)
project(profilefs VERSION 0.1.0 LANGUAGES C)

option(PROFILEFS_TESTS "Build the tests, workloads and benchmarks, if no part is left out" ON)
option(PROFILEFS_WERROR "Treat warnings in the source as errors" OFF)
set(PROFILEFS_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 FUSE_USE_VERSION=312
  PROFILEFS_VERSION="${PROJECT_VERSION}")
add_compile_options(-fno-semantic-interposition) # or no public function would be inlined
add_link_options(LINKER:--as-needed)
if(PROFILEFS_SANITIZE)
  # Reports need only line numbers, and instrumented code is slow to optimize further.
  set(SANITIZE_FLAGS -fsanitize=${PROFILEFS_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer "$<$<CONFIG:RelWithDebInfo>:-O1;-g1>")
endif()
set(SOURCE_WARNINGS -Wall -Wextra -Wconversion -Wshadow -Wformat=2
  $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
  $<$<BOOL:${PROFILEFS_WERROR}>:-Werror>)

# Everything but the programs' entry points, so that unit tests link what the daemon runs.
file(GLOB_RECURSE CORE_SOURCES CONFIGURE_DEPENDS probes/*.c fs/*.c)
list(FILTER CORE_SOURCES EXCLUDE REGEX "(\\.bpf|/main)\\.c$|/fs/run/")
include(packaging/needs.cmake)
add_library(core OBJECT ${CORE_SOURCES})
target_include_directories(core PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(core SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated ${ABSENT_INCLUDES})
target_compile_options(core PRIVATE ${SOURCE_WARNINGS} PUBLIC ${SANITIZE_FLAGS})
target_link_options(core PUBLIC ${SANITIZE_FLAGS})
target_link_libraries(core PUBLIC ${CORE_LIBRARIES} Threads::Threads m ${CMAKE_DL_LIBS})

# For programs that use a part of it: from an archive the linker takes only what they need.
add_library(core_archive STATIC $<TARGET_OBJECTS:core>)
target_link_libraries(core_archive PUBLIC core)

include(probes/bpf/object.cmake)

# A folder that makes a program, generates code or installs files says so in its build.cmake.
file(GLOB_RECURSE FOLDER_BUILDS CONFIGURE_DEPENDS
  probes/build.cmake fs/build.cmake packaging/build.cmake)
foreach(folder_build IN LISTS FOLDER_BUILDS)
  include(${folder_build})
endforeach()

if(WITH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
