include(GNUInstallDirs)
set(PROFILEFS_UNIT_DIR lib/systemd/system CACHE STRING "Where the systemd unit is installed")
set(PACKAGING ${CMAKE_CURRENT_LIST_DIR})

install(TARGETS profilefs DESTINATION ${CMAKE_INSTALL_SBINDIR})
install(TARGETS profilefs-run DESTINATION ${CMAKE_INSTALL_BINDIR})
install(PROGRAMS ${PACKAGING}/mount.profilefs ${PACKAGING}/profilefs-accounts
  DESTINATION ${CMAKE_INSTALL_SBINDIR})

install(PROGRAMS ${PACKAGING}/upgrade-daemons DESTINATION ${CMAKE_INSTALL_DATADIR}/profilefs)

# The unit names the daemon by its full path, and `cmake --install --prefix` may still change that.
install(CODE "
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${CMAKE_INSTALL_SBINDIR}\" OUTPUT_VARIABLE SBINDIR)
  configure_file(\"${PACKAGING}/profilefs.service.in\" \"${PROJECT_BINARY_DIR}/profilefs.service\" @ONLY)")
install(FILES ${PROJECT_BINARY_DIR}/profilefs.service DESTINATION ${PROFILEFS_UNIT_DIR})

file(GLOB MANUAL_PAGES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/man/*.[1-8])
foreach(page IN LISTS MANUAL_PAGES)
  string(REGEX MATCH "[1-8]$" section ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()

foreach(command profilefs profilefs-run)
  install(FILES ${PACKAGING}/completion.bash RENAME ${command}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()

# Samples. The daemon reads none from here: its own rules are built in.
install(FILES ${PACKAGING}/profilefs.conf ${PACKAGING}/nats-server.conf
  DESTINATION ${CMAKE_INSTALL_DATADIR}/profilefs)
install(DIRECTORY ${PACKAGING}/rules ${PACKAGING}/monitoring
  DESTINATION ${CMAKE_INSTALL_DATADIR}/profilefs PATTERN *.cmake EXCLUDE)
