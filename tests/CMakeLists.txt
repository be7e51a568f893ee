target_include_directories(core_archive PUBLIC ${PROJECT_SOURCE_DIR})

option(PROFILEFS_FUZZ "Build the libFuzzer targets in place of the other tests" OFF)
add_subdirectory(fuzz)
if(PROFILEFS_FUZZ)
  return()
endif()

# One cmocka program for each tests/unit/*_test.c.
file(GLOB UNIT_TESTS CONFIGURE_DEPENDS unit/*_test.c)
foreach(source IN LISTS UNIT_TESTS)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE core_archive ${TESTS_LIBRARIES})
  target_compile_definitions(${name} PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
    MANUAL="${PROJECT_SOURCE_DIR}/man")
  # A test that is missing from its program's list would never run.
  target_compile_options(${name} PRIVATE -Werror=unused-function)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
# These measure the scheduler or the PMU.
set_tests_properties(tracer_test perf_test perf_counters_test PROPERTIES RUN_SERIAL TRUE)
add_bpf_object(loader_test unit/bpf/counter.bpf.c unit/loader_test.c)
target_link_options(view_test PRIVATE LINKER:--wrap=model_profile,--wrap=model_contains)
target_link_options(ledgers_test PRIVATE LINKER:--wrap=store_get)

# Workloads are static and never sanitized, so that they run in a busybox container at a known size.
file(GLOB WORKLOADS CONFIGURE_DEPENDS workloads/*.c)
foreach(source IN LISTS WORKLOADS)
  get_filename_component(name ${source} NAME_WE)
  add_executable(workload_${name} ${source})
  target_link_libraries(workload_${name} PRIVATE -static Threads::Threads m)
  set_target_properties(workload_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY workloads)
endforeach()

# Programs through which the mounted tests read the daemon's own tables.
file(GLOB TOOLS CONFIGURE_DEPENDS tools/*.c)
foreach(source IN LISTS TOOLS)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE core_archive)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tools)
endforeach()

foreach(name IN ITEMS clocks delays find_waits)
  add_library(${name} MODULE preload/${name}.c)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
