#include "fs/stacks/parser/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/stacks/parser/job.h"

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define OWN_ARCHITECTURE 0 /* no call passes, and no stack is copied there either */
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define PASS BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), PASS
#define FORBID(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), REFUSE

static int install(struct sock_filter *filter, size_t length)
{
    struct sock_fprog program = {(unsigned short)length, filter};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0 ? -errno : 0;
}

static int limit(unsigned resource, rlim_t most)
{
    struct rlimit old;
    if (getrlimit(resource, &old) == 0 && old.rlim_max < most)
        most = old.rlim_max;
    return setrlimit(resource, &(struct rlimit){most, most}) < 0 ? -errno : 0;
}

/* Beyond what it has now, which under a sanitizer is terabytes. */
static int limit_memory(void)
{
    CLEANUP(buffer_free) struct buffer status = {0};
    int result = buffer_read_file(&status, AT_FDCWD, "/proc/self/status", 65536);
    const char *line = result == 0 ? strstr(status.data, "\nVmData:") : NULL;
    if (!line)
        return -EIO;
    return limit(RLIMIT_DATA,
                 strtoull(line + strlen("\nVmData:"), NULL, 10) * 1024 + PARSER_MEMORY_BYTES);
}

static int become_nobody(void)
{
    CLEANUP(close_fd) int score = open("/proc/self/oom_score_adj", O_WRONLY);
    if (score < 0 || write(score, "1000", strlen("1000")) < 0 || setgroups(0, NULL) < 0 ||
        setresgid(PARSER_USER, PARSER_USER, PARSER_USER) < 0 ||
        setresuid(PARSER_USER, PARSER_USER, PARSER_USER) < 0)
        return -errno;
    cap_t none = cap_init();
    bool is_done = none && cap_set_proc(none) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0 &&
                   prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
    cap_free(none);
    return is_done ? 0 : -EPERM;
}

int sandbox_enter(void)
{
    struct sock_filter filter[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 1, 0),
        REFUSE,
        LOAD(nr),
        ALLOW(recvfrom),
        ALLOW(sendto),
        ALLOW(pread64),
        ALLOW(fstat),
        ALLOW(newfstatat), /* the C library's fstat */

        ALLOW(munmap),
        ALLOW(mremap),
        ALLOW(madvise),
        ALLOW(brk),
        ALLOW(close),
        ALLOW(exit_group),
        ALLOW(openat2),
        ALLOW(prctl),
        /* Shared memory and stacks would escape the limit. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 4),
        LOAD(args[3]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, MAP_SHARED | MAP_GROWSDOWN, 0, 1),
        REFUSE,
        PASS,
        /* libelf asks whether a descriptor is open. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 3),
        LOAD(args[1]),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_GETFD, 0, 1),
        PASS,
        REFUSE,
    };
    return limit_memory() ?: limit(RLIMIT_CPU, PARSER_CPU_SECONDS) ?: limit(RLIMIT_CORE, 0) ?: become_nobody() ?: install(filter, COUNT_OF(filter));
}

int sandbox_forbid_opening(void)
{
    struct sock_filter filter[] = {LOAD(nr), FORBID(openat2), FORBID(prctl), PASS};
    return install(filter, COUNT_OF(filter));
}
