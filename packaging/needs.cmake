# What the build needs: the oldest version that is tested, and its package for apt and for dnf.
include(${CMAKE_CURRENT_LIST_DIR}/parts.cmake)

begin_part(core)
need_library(fuse3 3.10 libfuse3-dev fuse3-devel)
need_library(sqlite3 3.34 libsqlite3-dev sqlite-devel)
need_library(jansson 2.13 libjansson-dev jansson-devel)
need_library(inih 0 libinih-dev inih-devel) # up to 53, it does not tell its version
need_library(libcap 2.44 libcap-dev libcap-devel)
need_library(libsystemd 247 libsystemd-dev systemd-devel)
need_library(libzstd 1.4 libzstd-dev libzstd-devel)
need_library(zlib 1.2 zlib1g-dev zlib-devel)
need_header(uthash.h uthash-dev uthash-devel)
need_symbol(closefrom unistd.h "glibc 2.34")
need_symbol(FUTEX_LOCK_PI2 linux/futex.h "the headers of Linux 5.14")
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  need_version(gcc "${CMAKE_C_COMPILER_VERSION}" 10 gcc gcc)
endif()
end_part()

begin_part(bpf)
need_library(libbpf 1.1 libbpf-dev libbpf-devel)
need_llvm_tool(BPF_CLANG clang 14 clang clang)
need_llvm_tool(BPF_STRIP llvm-strip 11 llvm llvm)
end_part()

begin_part(stacks AFTER bpf REPLACES fs/stacks/parser/)
need_library(libdw 0.183 libdw-dev elfutils-devel)
need_library(libelf 0.183 libdw-dev elfutils-devel)
need_archive(iberty libiberty-dev binutils-devel)
end_part()

begin_part(nats REPLACES fs/cluster/network/tls_lock.c)
need_library(libnats 3.4 libnats-dev "")
end_part()

begin_part(libcgroup)
need_library(libcgroup 0.41 libcgroup-dev libcgroup-devel)
end_part()

if(PROFILEFS_TESTS AND NOT LEFT_OUT)
  begin_part(tests)
  need_library(cmocka 1.1 libcmocka-dev libcmocka-devel)
  end_part()
endif()

finish_parts()
