#include "fs/sources/responses/peer_rows.h"

#include <string.h>

static struct peer_row row_of(const struct traffic_sum *sum, const char *direction, uint64_t now_ns)
{
    double count = (double)histogram_count(&sum->times);
    struct peer_row row = {
        .count = count,
        .mean_ms = count > 0 ? (double)sum->times.sum_ns / count / NS_PER_MS : UNMEASURED,
        .p50_ms = histogram_quantile_ns(&sum->times, 0.5) / NS_PER_MS,
        .p99_ms = histogram_quantile_ns(&sum->times, 0.99) / NS_PER_MS,
        .open = (double)sum->open,
        .waiting_ms = (double)sum->waited_ns / NS_PER_MS,
        .retransmits = (double)sum->retransmits,
        .failed = (double)sum->failed,
        .oldest_open_ms = ms_since(sum->oldest_ns, now_ns),
        .unread_ms = ms_since(sum->oldest_unread_ns, now_ns),
        .quiet_ms = ms_since(sum->answered_ns, now_ns),
        .usual_ms = UNMEASURED,
        .usual_per_s = UNMEASURED,
        .usual_open_ms = UNMEASURED,
    };
    TEXT_COPY(row.direction, direction);
    return row;
}

static void name_row(struct model *model, const struct peer_traffic *traffic, struct peer_row *row)
{
    const struct peer *peer = &traffic->peer;
    socket_address_format(&peer->address, row->address);
    socket_address_format(&traffic->own_address, row->own_address);
    char name[NAME_SIZE];
    if (!peer->container.serial)
        TEXT_COPY(row->name, peer->is_local ? HOST_NEIGHBOR : row->address);
    else if (model_name_of(model, &peer->container, name) == 0)
        TEXT_COPY(row->name, name);
    else
        TEXT_COPY(row->name, traffic->name ?: HOST_NEIGHBOR);
}

struct ranked {
    const struct peer_traffic *traffic;
    double waiting_ms;
};

static int most_waiting_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return COMPARE(b->waiting_ms, a->waiting_ms) ?: COMPARE(a->traffic, b->traffic);
}

int peer_rows_fill(struct model *model, const struct traffic *traffic, uint64_t now_ns,
                   struct profile *profile)
{
    static const char *const directions[] = {[DIRECTION_IN] = "in", [DIRECTION_OUT] = "out"};
    CLEANUP(list_free) LIST_OF(struct ranked) ranks = {0};
    bool has_rest = false;
    LIST_EACH(peer, &traffic->peers) {
        struct traffic_sum sum = {0};
        traffic_sum_add(&sum, peer);
        if (!(sum.waited_ns | sum.times.sum_ns | sum.open | sum.failed | sum.retransmits))
            continue;
        has_rest |= peer_is_rest(&peer->peer);
        double waiting_ms = peer_is_rest(&peer->peer) ? -1 : (double)sum.waited_ns / NS_PER_MS;
        if (LIST_APPEND(&ranks, (struct ranked){peer, waiting_ms}) < 0)
            return -ENOMEM;
    }
    LIST_SORT(&ranks, most_waiting_first);

    size_t rows_max = schema_tables[TABLE_PEERS].rows_max;
    size_t named_max = has_rest || ranks.count > rows_max ? rows_max - 1 : rows_max;
    struct traffic_sum rest = {0};
    const char *rest_direction = NULL;
    LIST_EACH(rank, &ranks) {
        const char *direction = directions[rank->traffic->peer.direction];
        if (profile->peers.count == named_max || peer_is_rest(&rank->traffic->peer)) {
            traffic_sum_add(&rest, rank->traffic);
            rest_direction = !rest_direction || rest_direction == direction ? direction : "-";
            continue;
        }
        struct traffic_sum sum = {0};
        traffic_sum_add(&sum, rank->traffic);
        struct peer_row row = row_of(&sum, direction, now_ns);
        name_row(model, rank->traffic, &row);
        if (LIST_APPEND(&profile->peers, row) < 0)
            return -ENOMEM;
    }
    if (!rest_direction)
        return 0;
    struct peer_row row = row_of(&rest, rest_direction, now_ns);
    TEXT_COPY(row.name, REST_NAME);
    return LIST_APPEND(&profile->peers, row);
}
