/* All that the code takes from glibc 2.34 and Linux 5.14 which Debian 11's 2.31 and 5.10 lack. */
#define _GNU_SOURCE 1
#include <sys/syscall.h>
#include <unistd.h>

#define FUTEX_LOCK_PI2 13
#define IFLA_PARENT_DEV_BUS_NAME 57
#define SO_NETNS_COOKIE 71

#define GRND_INSECURE 4
#define SYS_close_range 436
#define SYS_openat2 437
#define SYS_faccessat2 439
#define SYS_epoll_pwait2 441

#define close_range(first, last, flags) syscall(SYS_close_range, first, last, flags)
#define closefrom(first) ((void)close_range(first, ~0U, 0))
#define sigabbrev_np(number) ((const char *)0)
