add_executable(profilefs ${CMAKE_CURRENT_LIST_DIR}/main.c)
target_include_directories(profilefs PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(profilefs PRIVATE ${SOURCE_WARNINGS})
target_link_libraries(profilefs PRIVATE core)
# keep.c tells one build from another by this.
target_link_options(profilefs PRIVATE LINKER:--build-id=sha1)
