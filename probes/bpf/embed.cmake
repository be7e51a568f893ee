# cmake -DNAME=... -DOBJECT=... -DHEADER=... -P embed.cmake: writes an object's bytes as C.
set(size 0)
if(OBJECT)
  file(SIZE ${OBJECT} size)
  file(READ ${OBJECT} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
endif()
file(WRITE ${HEADER} "#include <stddef.h>
static inline const void *${NAME}_bpf__elf_bytes(size_t *size)
{
    static const char bytes[] __attribute__((aligned(8))) = \"${bytes}\";
    *size = ${size};
    return bytes;
}
")
