pkg_check_modules(STACK_LIBRARIES REQUIRED IMPORTED_TARGET libdw libelf zlib)
find_library(DEMANGLER iberty REQUIRED)
target_link_libraries(core PUBLIC PkgConfig::STACK_LIBRARIES ${DEMANGLER})
