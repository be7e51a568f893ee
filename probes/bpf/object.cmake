find_program(BPF_CLANG NAMES clang clang-19 clang-18 clang-17 clang-16 clang-15 clang-14 REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin /sbin REQUIRED)

# Compiles `source`, NAME.bpf.c, and embeds it in `target`: the C file `user` includes
# <NAME.skel.h> and gets the bytes from NAME_bpf__elf_bytes. Paths are from the calling folder.
function(add_bpf_object target source user)
  get_filename_component(name ${source} NAME_WE)
  set(output ${PROJECT_BINARY_DIR}/generated/${name})
  string(REPLACE x86_64 x86 arch ${CMAKE_SYSTEM_PROCESSOR})
  string(REPLACE aarch64 arm64 arch ${arch})
  set(includes ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${LIBRARIES_INCLUDE_DIRS}
    /usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
  list(TRANSFORM includes PREPEND -I)

  # Linking with bpftool leaves out the DWARF, and keeps the BTF.
  add_custom_command(OUTPUT ${output}.skel.h
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall $<$<BOOL:${PROFILEFS_WERROR}>:-Werror>
      -D__TARGET_ARCH_${arch} -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. ${includes}
      -MD -MF ${output}.d -MT ${output}.skel.h
      -c ${CMAKE_CURRENT_LIST_DIR}/${source} -o ${output}.full.o
    COMMAND ${BPFTOOL} gen object ${output}.bpf.o ${output}.full.o
    COMMAND ${BPFTOOL} gen skeleton ${output}.bpf.o name ${name}_bpf > ${output}.skel.tmp
    COMMAND ${CMAKE_COMMAND} -E rename ${output}.skel.tmp ${output}.skel.h
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${source}
    DEPFILE ${output}.d
    COMMENT "Building the BPF object ${name}"
    COMMAND_EXPAND_LISTS)
  add_custom_target(${name}_bpf DEPENDS ${output}.skel.h)
  add_dependencies(${target} ${name}_bpf)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/${user} APPEND PROPERTY
    OBJECT_DEPENDS ${output}.skel.h)
endfunction()
