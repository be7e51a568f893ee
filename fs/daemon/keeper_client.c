#include "fs/daemon/keeper_client.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "fs/daemon/parcel.h"

#define LOCK_PATIENCE_MS 2000
#define HUNG_PAUSE_NS (30 * NS_PER_SECOND)

static struct {
    int lock, connection;
    bool changed;
    uint64_t next_try_ns;
    _Atomic int *failure; /* shared with the workers */
} client = {.lock = -1, .connection = -1};

static int become_its_daemon(const char *path, struct error *error)
{
    if (client.lock >= 0)
        return 0;
    int lock = parcel_open_lock(path, error);
    if (lock < 0)
        return lock;
    if (parcel_lock(lock, LOCK_PATIENCE_MS)) {
        client.lock = lock;
        return 0;
    }
    close_fd(&lock);
    return error_set(error, -EBUSY, "another profilefs uses the keeper at %s", path);
}

static int get(const char *path)
{
    CLEANUP(close_fd) int keeper = parcel_connect(path);
    return keeper < 0 ? keeper : parcel_say(keeper, PARCEL_GET) ?: parcel_receive(keeper, false);
}

/* A keeper hangs up on its callers as it makes way for its successor. */
static int ask(int (*request)(const char *path), const char *path)
{
    int result = request(path);
    return result == -EPIPE || result == -ECONNRESET ? request(path) : result;
}

int keeper_fetch(const char *path, struct error *error)
{
    int result = become_its_daemon(path, error);
    if (result < 0)
        return result;
    result = ask(get, path);
    if (result == 0 || result == -ENOENT || result == -ECONNREFUSED)
        return 0;
    return error_set(error, result, "cannot ask the keeper at %s: %s", path, strerror(-result));
}

void keeper_note_change(void)
{
    client.changed = true;
}

static int put(const char *path)
{
    struct error ignored;
    int keeper = become_its_daemon(path, &ignored) ?: parcel_connect(path);
    int result = keeper < 0 ? keeper : parcel_say(keeper, PARCEL_PUT);
    if (result == 0)
        result = parcel_send(keeper) ?: parcel_await_receipt(keeper);
    close_fd(&client.connection);
    if (result == 0)
        client.connection = keeper;
    else
        close_fd(&keeper);
    return result;
}

static bool is_connected(void)
{
    struct pollfd connection = {.fd = client.connection};
    return client.connection >= 0 && poll(&connection, 1, 0) == 0;
}

bool keeper_update(const char *path, bool last)
{
    if (!path)
        return false;
    if (!client.failure) {
        static _Atomic int unshared = -ENOMEM;
        void *shared =
            mmap(NULL, sizeof(unshared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        client.failure = shared == MAP_FAILED ? &unshared : shared;
    }
    if (!client.changed && is_connected())
        return true;
    if (!last && boot_ns() < client.next_try_ns)
        return false;

    int result = ask(put, path);
    client.changed = false;
    client.next_try_ns = result == -ETIMEDOUT ? boot_ns() + HUNG_PAUSE_NS : 0;
    if (result < 0 && *client.failure == 0)
        log_line("no keeper has the mount: %s: %s", path, strerror(-result));
    else if (result == 0 && *client.failure < 0)
        log_line("the keeper at %s has the mount", path);
    *client.failure = result;
    return result == 0;
}

bool keeper_is_wanted(void)
{
    return client.failure;
}

int keeper_failure(void)
{
    return *client.failure;
}
