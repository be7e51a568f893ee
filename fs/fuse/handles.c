#include "fs/fuse/handles.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"

#define SLOTS_NAME "fuse-handles"
#define SLOT_BITS 20
#define SLOT_MASK ((1U << SLOT_BITS) - 1)
#define BLOCK_BYTES 256U
#define BLOCK_COUNT ((1U << 30) / BLOCK_BYTES)

/* Adjacent blocks: the first in the high half, the length in bytes in the low one. */
typedef uint64_t extent;
#define NO_EXTENT UINT64_MAX

struct handle {
    _Atomic uint64_t id; /* stored last; 0 while it is incomplete or closing */
    _Atomic extent snapshot;
    extent writes;
    struct progress progress;
    struct open_info info;
};

FROZEN(sizeof(struct handle) == 1056 && AT(handle, snapshot, 8) && AT(handle, writes, 16) &&
       AT(handle, progress, 24) && AT(handle, info, 72));
FROZEN(sizeof(struct progress) == 48 && AT(progress, base, 8) && AT(progress, held_for, 16) &&
       AT(progress, holds, 24) && AT(progress, length, 28) && AT(progress, fresh_ns, 32) &&
       AT(progress, error, 36) && AT(progress, sought, 40) && AT(progress, read, 41) &&
       AT(progress, unfinished, 42));
FROZEN(sizeof(struct open_info) == 984 && AT(open_info, number, 8) && AT(open_info, own_node, 12) &&
       AT(open_info, writable, 13) && AT(open_info, unheld, 14) && AT(open_info, location, 16) &&
       AT(open_info, location.directories, 376) && AT(open_info, location.follows_reader, 380) &&
       AT(open_info, reader, 384));
FROZEN(sizeof(struct reader) == 600 && AT(reader, uid, 4) && AT(reader, gid, 8) &&
       AT(reader, role, 12) && AT(reader, in_runtime, 16) && AT(reader, private_pids, 17) &&
       AT(reader, pid_namespace, 24) && AT(reader, container, 32) && AT(reader, own, 288) &&
       AT(reader, container_mark, 544) && AT(reader, own_mark, 560) &&
       AT(reader, own_mark.slot, 568) && AT(reader, outermost_serial, 576) &&
       AT(reader, outermost_owner, 584) && AT(reader, has_details, 588) &&
       AT(reader, hidden_by_host, 589) && AT(reader, hidden_by_own, 590) && AT(reader, pid, 592) &&
       AT(reader, pid_level, 596));
FROZEN(sizeof(struct write_state) == 2168 && AT(write_state, current, 64) &&
       AT(write_state, lines, 72) && AT(write_state, lines[0].result, 80) &&
       AT(write_state, lines[0].length, 84) && AT(write_state, lines[0].text, 88));
FROZEN(READER_CONFINED == 0 && READER_SEES_ALL == 2 && IN_NODE == 8 && IN_SELF == 128);

static uint32_t first_block(extent at)
{
    return (uint32_t)(at >> 32);
}

static uint32_t blocks_for(size_t length)
{
    return (uint32_t)((length + BLOCK_BYTES - 1) / BLOCK_BYTES);
}

static uint32_t block_count(extent at)
{
    return at == NO_EXTENT ? 0 : blocks_for((uint32_t)at);
}

static void *bytes_of(struct handles *handles, extent at)
{
    return slab_item(&handles->blocks, first_block(at));
}

/* The last quarter is root's, however many tenants there are and however they scatter theirs. */
static uint32_t take_items(struct slab *slab, const struct reader *reader, uint32_t count)
{
    uint32_t first = slab_take(slab, count);
    if (first != SLAB_NONE && reader->role != READER_SEES_ALL &&
        first + count > slab->capacity / 4 * 3) {
        slab_give_back(slab, first, count);
        first = SLAB_NONE;
    }
    if (first == SLAB_NONE)
        status_count(ACCOUNT_REFUSALS, 1);
    return first;
}

static extent take_extent(struct handles *handles, const struct reader *reader, size_t length)
{
    if (length > ACCOUNT_LIMIT_BYTES)
        length = ACCOUNT_LIMIT_BYTES + 1; /* refused below */
    uint32_t count = blocks_for(length);
    if (!accounts_allow(&handles->accounts, reader, (size_t)count * BLOCK_BYTES))
        return NO_EXTENT;
    uint32_t first = take_items(&handles->blocks, reader, count);
    if (first == SLAB_NONE)
        return NO_EXTENT;
    accounts_add(&handles->accounts, reader, (int64_t)count * BLOCK_BYTES);
    return (uint64_t)first << 32 | length;
}

static void give_back_extent(struct handles *handles, const struct reader *reader, extent at)
{
    slab_give_back(&handles->blocks, first_block(at), block_count(at));
    accounts_add(&handles->accounts, reader, -(int64_t)block_count(at) * BLOCK_BYTES);
}

static struct handle *find(struct handles *handles, uint64_t id)
{
    struct handle *handle = slab_item(&handles->slots, id & SLOT_MASK);
    return id && handle->id == id ? handle : NULL;
}

static uint64_t id_for(uint64_t request_id, uint32_t slot)
{
    return request_id << SLOT_BITS | slot;
}

static uint64_t opened_by(struct handles *handles, uint64_t request_id)
{
    SLAB_EACH(slot, &handles->slots)
        if (find(handles, id_for(request_id, slot)))
            return id_for(request_id, slot);
    return 0;
}

static uint64_t index_key(const struct open_info *info)
{
    uint64_t both[] = {info->node, (uint64_t)info->reader.thread};
    return info->own_node ? info->node : hash_bytes(both, sizeof(both));
}

/* Enters a complete handle in the accounts and the index, which are not kept. */
static void adopt(struct handles *handles, const struct handle *handle)
{
    accounts_add(&handles->accounts, &handle->info.reader, sizeof(*handle));
    if (handle->info.number) /* without memory, it shows no size */
        (void)index_set(&handles->by_node, index_key(&handle->info), handle->id);
}

int handle_open(struct handles *handles, const struct open_info *info, uint64_t request_id,
                bool resent, uint64_t *id)
{
    LOCKED(&handles->lock);
    *id = resent ? opened_by(handles, request_id) : 0;
    if (*id)
        return 0;
    if (!accounts_allow(&handles->accounts, &info->reader, sizeof(struct handle)))
        return -EMFILE;

    extent writes = NO_EXTENT;
    if (info->writable) {
        writes = take_extent(handles, &info->reader, sizeof(struct write_state));
        if (writes == NO_EXTENT)
            return -EMFILE;
        memset(bytes_of(handles, writes), 0, sizeof(struct write_state));
    }
    uint32_t slot = take_items(&handles->slots, &info->reader, 1);
    if (slot == SLAB_NONE) {
        give_back_extent(handles, &info->reader, writes);
        return -ENFILE;
    }
    struct handle *handle = slab_item(&handles->slots, slot);
    handle->snapshot = NO_EXTENT;
    handle->writes = writes;
    handle->progress = (struct progress){0};
    handle->info = *info;
    handle->info.unheld = true;
    handle->id = *id = id_for(request_id, slot);
    adopt(handles, handle);
    return 0;
}

void handle_close(struct handles *handles, uint64_t id)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (!handle)
        return;
    handle->id = 0;
    const struct open_info *info = &handle->info;
    if (index_get(&handles->by_node, index_key(info)) == id)
        index_set(&handles->by_node, index_key(info), 0);
    give_back_extent(handles, &info->reader, handle->snapshot);
    give_back_extent(handles, &info->reader, handle->writes);
    accounts_add(&handles->accounts, &info->reader, -(int64_t)sizeof(*handle));
    slab_give_back(&handles->slots, id & SLOT_MASK, 1);
}

void handle_set_held(struct handles *handles, uint64_t id, bool held)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (handle)
        handle->info.unheld = !held;
}

void handle_note_released(uint64_t id)
{
    int fd = keep_get(SLOTS_NAME);
    size_t at = slab_offset(sizeof(struct handle), 1U << SLOT_BITS, id & SLOT_MASK);
    uint64_t found;
    if (id && pread(fd, &found, sizeof(found), (off_t)at) == sizeof(found) && found == id &&
        pwrite(fd, &(bool){true}, 1, (off_t)(at + offsetof(struct handle, info.unheld))) < 0)
        log_line("cannot close a handle: %s", strerror(errno));
}

uint64_t handle_next(struct handles *handles, uint32_t *slot)
{
    LOCKED(&handles->lock);
    *slot = slab_next(&handles->slots, *slot);
    return *slot == SLAB_NONE ? 0 : ((struct handle *)slab_item(&handles->slots, (*slot)++))->id;
}

int handle_get(struct handles *handles, uint64_t id, struct open_info *info,
               struct progress *progress)
{
    LOCKED(&handles->lock);
    const struct handle *handle = find(handles, id);
    if (!handle)
        return -EBADF;
    *info = handle->info;
    *progress = handle->snapshot == NO_EXTENT ? (struct progress){0} : handle->progress;
    return 0;
}

uint64_t handle_of_node(struct handles *handles, uint64_t node)
{
    LOCKED(&handles->lock);
    return index_get(&handles->by_node, node);
}

uint64_t handle_of_thread(struct handles *handles, const struct open_info *info)
{
    return handle_of_node(handles, index_key(info));
}

int handle_set_snapshot(struct handles *handles, uint64_t id, const struct buffer *content,
                        struct progress progress)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (!handle)
        return -EBADF;
    give_back_extent(handles, &handle->info.reader, atomic_exchange(&handle->snapshot, NO_EXTENT));
    if (!content)
        return 0;

    extent snapshot = take_extent(handles, &handle->info.reader, content->length);
    if (snapshot == NO_EXTENT)
        return -ENOMEM;
    if (content->length)
        memcpy(bytes_of(handles, snapshot), content->data, content->length);
    progress.used_ns = boot_ns();
    progress.length = (uint32_t)content->length;
    handle->progress = progress;
    handle->snapshot = snapshot;
    return 0;
}

int handle_swap_snapshot(struct handles *handles, uint64_t id, const void *bytes, size_t length)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (!handle)
        return -EBADF;
    extent snapshot = take_extent(handles, &handle->info.reader, length);
    if (snapshot == NO_EXTENT)
        return -ENOMEM;
    memcpy(bytes_of(handles, snapshot), bytes, length);
    give_back_extent(handles, &handle->info.reader, atomic_exchange(&handle->snapshot, snapshot));
    return 0;
}

void *handle_snapshot_bytes(struct handles *handles, uint64_t id)
{
    LOCKED(&handles->lock);
    const struct handle *handle = find(handles, id);
    return handle && handle->snapshot != NO_EXTENT ? bytes_of(handles, handle->snapshot) : NULL;
}

void handle_note_seek(struct handles *handles, uint64_t id, uint32_t holds)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (handle) {
        handle->progress.sought = true;
        handle->progress.holds = holds;
    }
}

int handle_read_snapshot(struct handles *handles, uint64_t id, uint64_t request_id, uint64_t offset,
                         size_t size, struct buffer *out)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (!handle)
        return -EBADF;
    struct progress *progress = &handle->progress;
    if (handle->snapshot == NO_EXTENT || offset < progress->base)
        return -ENODATA;

    offset -= progress->base;
    progress->used_ns = boot_ns();
    progress->read = true;
    progress->unfinished = offset + size < progress->length;
    if (offset == 0 && progress->holds && progress->held_for != request_id) {
        progress->held_for = request_id;
        atomic_signal_fence(memory_order_seq_cst);
        progress->holds--;
    }
    if (offset < progress->length) {
        size_t left = progress->length - offset;
        buffer_append(out, (char *)bytes_of(handles, handle->snapshot) + offset,
                      size < left ? size : left);
    }
    return out->failed ? -ENOMEM : 0;
}

static void set_mark(struct container_mark *mark, const struct container_mark *value)
{
    mark->slot = value->slot;
    atomic_signal_fence(memory_order_seq_cst);
    mark->serial = value->serial;
}

void handle_set_marks(struct handles *handles, uint64_t id, const struct reader *reader)
{
    LOCKED(&handles->lock);
    struct handle *handle = find(handles, id);
    if (handle) {
        set_mark(&handle->info.reader.container_mark, &reader->container_mark);
        set_mark(&handle->info.reader.own_mark, &reader->own_mark);
    }
}

struct write_state *handle_write_state(struct handles *handles, uint64_t id)
{
    LOCKED(&handles->lock);
    const struct handle *handle = find(handles, id);
    return handle && handle->writes != NO_EXTENT ? bytes_of(handles, handle->writes) : NULL;
}

static void recover_extent(struct handles *handles, const struct reader *reader, extent at)
{
    slab_mark(&handles->blocks, first_block(at), block_count(at));
    accounts_add(&handles->accounts, reader, (int64_t)block_count(at) * BLOCK_BYTES);
}

/* Marks and sessions point into a worker's state, where they could now mean another's entry. */
static void forget_worker_state(struct handles *handles, struct handle *handle)
{
    struct reader *reader = &handle->info.reader;
    reader->container_mark = reader->own_mark = (struct container_mark){0};
    if (handle->writes != NO_EXTENT)
        ((struct write_state *)bytes_of(handles, handle->writes))->session =
            (struct file_session){0};
}

int handles_start(struct handles *handles)
{
    /* It is dropped with the rest of the worker's state, and so is false after an upgrade. */
    _Atomic bool *of_this_build = keep_region("handles-build", sizeof(*of_this_build));
    if (!of_this_build)
        return -errno;
    int result = slab_open(&handles->slots, SLOTS_NAME, sizeof(struct handle), 1U << SLOT_BITS);
    if (result == 0)
        result = slab_open(&handles->blocks, "fuse-snapshots", BLOCK_BYTES, BLOCK_COUNT);
    if (result < 0)
        return result;
    status_count(ACCOUNT_REFUSALS, 0);

    /* Whatever a dying worker had taken and not yet put to use is free again. */
    slab_unmark_all(&handles->blocks);
    SLAB_EACH(slot, &handles->slots) {
        struct handle *handle = slab_item(&handles->slots, slot);
        if (!handle->id) {
            slab_give_back(&handles->slots, slot, 1);
            continue;
        }
        if (!*of_this_build)
            forget_worker_state(handles, handle);
        adopt(handles, handle);
        recover_extent(handles, &handle->info.reader, handle->snapshot);
        recover_extent(handles, &handle->info.reader, handle->writes);
    }
    *of_this_build = true;
    return 0;
}

void handles_stop(struct handles *handles)
{
    LOCKED(&handles->lock);
    index_free(&handles->by_node);
    index_free(&handles->accounts.balances);
}
