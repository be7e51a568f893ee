# Compiles `source`, NAME.bpf.c, and embeds it in `target`: the C file `user` includes
# <NAME.skel.h> and gets the bytes from NAME_bpf__elf_bytes. Paths are from the calling folder.
# In a build without BPF there are no bytes.
function(add_bpf_object target source user)
  get_filename_component(name ${source} NAME_WE)
  set(output ${PROJECT_BINARY_DIR}/generated/${name})
  set(embed ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.cmake)
  string(REPLACE x86_64 x86 arch ${CMAKE_SYSTEM_PROCESSOR})
  string(REPLACE aarch64 arm64 arch ${arch})
  set(includes ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${BPF_INCLUDES})
  list(TRANSFORM includes PREPEND -I)
  # For <asm/types.h>, which is where only the C compiler looks.
  list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system)

  if(WITH_BPF)
    # Stripping leaves out the DWARF, and keeps the BTF.
    set(object ${output}.bpf.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall $<$<BOOL:${PROFILEFS_WERROR}>:-Werror>
        -D__TARGET_ARCH_${arch} -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. ${includes} ${system}
        -MD -MF ${output}.d -MT ${object}
        -c ${CMAKE_CURRENT_LIST_DIR}/${source} -o ${output}.full.o
      COMMAND ${BPF_STRIP} --strip-debug -o ${object} ${output}.full.o
      DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${source}
      DEPFILE ${output}.d
      COMMENT "Building the BPF object ${name}"
      COMMAND_EXPAND_LISTS VERBATIM)
  endif()
  add_custom_command(OUTPUT ${output}.skel.h
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DOBJECT=${object} -DHEADER=${output}.skel.h -P ${embed}
    DEPENDS ${object} ${embed}
    VERBATIM)
  add_custom_target(${name}_bpf DEPENDS ${output}.skel.h)
  add_dependencies(${target} ${name}_bpf)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/${user} APPEND PROPERTY
    OBJECT_DEPENDS ${output}.skel.h)
endfunction()
