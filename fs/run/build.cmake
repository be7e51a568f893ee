file(GLOB RUN_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
# libcgroup cannot be linked statically, so it finds the hierarchies as a build without that does.
add_executable(profilefs-run ${RUN_SOURCES} probes/cgroup/hierarchies.c)
target_include_directories(profilefs-run SYSTEM BEFORE PRIVATE packaging/absent/libcgroup)
target_include_directories(profilefs-run PRIVATE ${PROJECT_SOURCE_DIR} include)
target_compile_options(profilefs-run PRIVATE ${SOURCE_WARNINGS})

# Static where the C library allows, so that it can be bound into any container.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -static-pie)
check_c_source_compiles("int main(void) { return 0; }" HAS_STATIC_PIE)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(HAS_STATIC_PIE AND NOT PROFILEFS_SANITIZE)
  add_dependencies(profilefs-run core_archive)
  target_link_libraries(profilefs-run PRIVATE
    -static-pie $<TARGET_FILE:core_archive> Threads::Threads m)
else()
  target_link_libraries(profilefs-run PRIVATE core_archive)
endif()
