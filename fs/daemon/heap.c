/*
 * Gives freed memory back to the kernel once a window. Encoding or reading one large record takes
 * tens of megabytes in small pieces, which malloc would otherwise keep for good.
 */
#include "fs/daemon/heap.h"

#include <malloc.h>

#include "profilefs/model/module.h"

#define LARGE_BYTES (2 << 20)
#define SMALL_BYTES (64 << 10)

void heap_prepare(void)
{
    mallopt(M_MMAP_THRESHOLD, SMALL_BYTES);
}

/* Later buffers come and go too often for that. malloc_trim spares the top of a thread's heap. */
static int start(struct model *model, struct error *error)
{
    (void)model, (void)error;
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES);
    return 0;
}

static void trim(struct model *model, const struct change *change)
{
    (void)model, (void)change;
    malloc_trim(0);
}

const struct module heap_module = {.start = start, .on[CHANGE_REVIEW_ENDED] = trim};
