/* Where the servers are, and how to log in to them. */
#include "fs/cluster/network/servers.h"

#include <parts.h>
#include <string.h>
#include <unistd.h>

#define CONNECT_TIMEOUT_MS 2000
#define WRITE_DEADLINE_MS 1000 /* tls_lock.c needs one */
#define PING_INTERVAL_MS 2000
#define PINGS_UNANSWERED_MAX 2
#define MEMBER_SUFFIX ".member"
#define LISTENER_SUFFIX ".listener"

static bool is_address(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:[]%";
    if (!*text || *text == ':' || text[strspn(text, allowed)])
        return false;
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        return true;
    char *end;
    long port = strtol(colon + 1, &end, 10);
    return !*end && port > 0 && port <= UINT16_MAX;
}

static bool parse_url(const char *text, size_t length, struct server *server)
{
    while (length && (text[length - 1] == ' ' || text[length - 1] == '/'))
        length--;
    if (length >= sizeof(server->url))
        return false;
    text_copy(server->url, length + 1, text);

    const char *address = server->url, *separator = strstr(address, "://");
    if (separator && strncmp(address, "nats://", 7) != 0 && strncmp(address, "tls://", 6) != 0)
        return false;
    if (separator)
        address = separator + 3;
    if (strchr(address, '@'))
        address = strrchr(address, '@') + 1;
    TEXT_COPY(server->address, address);
    return is_address(address);
}

static int check_files(const struct settings *settings, struct error *error)
{
    const char *const files[][2] = {
        {"cluster-credentials", settings->cluster_credentials},
        {"cluster-tls-ca", settings->cluster_tls_ca},
        {"cluster-tls-cert", settings->cluster_tls_cert},
        {"cluster-tls-key", settings->cluster_tls_key},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (files[i][1] && eaccess(files[i][1], R_OK) < 0)
            return error_set(error, -errno, "%s: cannot read %s: %s", files[i][0], files[i][1],
                             strerror(errno));
    }
    if (!settings->cluster_tls_cert != !settings->cluster_tls_key)
        return error_set(error, -EINVAL, "cluster-tls-cert and cluster-tls-key go together");
    return 0;
}

int servers_from_settings(const struct settings *settings, struct servers *servers,
                          struct error *error)
{
    if (!WITH_NATS)
        return error_set(error, -ENOSYS, "cluster: NATS was left out of this build");
    servers->count = 0;
    for (const char *text = settings->cluster;; text++) {
        text += strspn(text, " ");
        size_t length = strcspn(text, ",");
        if (servers->count == SERVERS_MAX)
            return error_set(error, -EINVAL, "cluster: more than %d servers", SERVERS_MAX);
        if (!parse_url(text, length, &servers->items[servers->count++]))
            return error_set(error, -EINVAL,
                             "cluster: server %zu is not nats://HOST[:PORT] or tls://HOST[:PORT]",
                             servers->count);
        text += length;
        if (!*text)
            return check_files(settings, error);
    }
}

/* libnats puts its source file and line first. */
static const char *library_error(void)
{
    const char *text = nats_GetLastError(NULL);
    const char *after = text ? strstr(text, "): ") : NULL;
    return after ? after + 3 : "unknown cause";
}

static int set_tls(const struct settings *settings, natsOptions *options, struct error *error)
{
    if (!settings->cluster_tls_ca && !settings->cluster_tls_cert &&
        !strstr(settings->cluster, "tls://"))
        return 0;
    if (natsOptions_SetSecure(options, true) != NATS_OK)
        return error_set(error, -ENOTSUP, "cluster: no TLS: %s", library_error());
    if (settings->cluster_tls_ca &&
        natsOptions_LoadCATrustedCertificates(options, settings->cluster_tls_ca) != NATS_OK)
        return error_set(error, -EINVAL, "cluster-tls-ca: %s", library_error());
    if (settings->cluster_tls_cert &&
        natsOptions_LoadCertificatesChain(options, settings->cluster_tls_cert,
                                          settings->cluster_tls_key) != NATS_OK)
        return error_set(error, -EINVAL, "cluster-tls-cert: %s", library_error());
    return 0;
}

/* libnats writes the name, user, password and token into JSON as they are. */
static const char *escaped(const char *text, struct buffer *out)
{
    for (; text && *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)*text);
        else
            buffer_append(out, text, 1);
    }
    return out->failed ? NULL : out->data;
}

bool servers_need_listener(const struct settings *settings)
{
    const char *suffix = settings->cluster_user ? strrchr(settings->cluster_user, '.') : NULL;
    return suffix && strcmp(suffix, MEMBER_SUFFIX) == 0;
}

static bool set_login(const struct settings *settings, bool listener, natsOptions *options)
{
    CLEANUP(buffer_free) struct buffer name = {0};
    CLEANUP(buffer_free) struct buffer user = {0};
    CLEANUP(buffer_free) struct buffer password = {0};
    CLEANUP(buffer_free) struct buffer token = {0};
    buffer_puts(&name, "profilefs ");
    if (escaped(settings->cluster_user, &user) && listener) {
        user.length -= strlen(MEMBER_SUFFIX);
        buffer_puts(&user, LISTENER_SUFFIX);
    }
    return !user.failed &&
           natsOptions_SetName(options, escaped(settings->node_name, &name)) == NATS_OK &&
           (!settings->cluster_user ||
            natsOptions_SetUserInfo(options, user.data,
                                    escaped(settings->cluster_password, &password)) == NATS_OK) &&
           (!settings->cluster_token ||
            natsOptions_SetToken(options, escaped(settings->cluster_token, &token)) == NATS_OK) &&
           (!settings->cluster_credentials ||
            natsOptions_SetUserCredentialsFromFiles(options, settings->cluster_credentials, NULL) ==
                NATS_OK);
}

int servers_make_options(const struct settings *settings, bool listener, natsOptions **options,
                         struct error *error)
{
    natsOptions *made = NULL;
    bool set = natsOptions_Create(&made) == NATS_OK &&
               natsOptions_SetAllowReconnect(made, false) == NATS_OK &&
               natsOptions_SetIgnoreDiscoveredServers(made, true) == NATS_OK &&
               natsOptions_SetNoEcho(made, true) == NATS_OK &&
               natsOptions_SetTimeout(made, CONNECT_TIMEOUT_MS) == NATS_OK &&
               natsOptions_SetWriteDeadline(made, WRITE_DEADLINE_MS) == NATS_OK &&
               natsOptions_SetPingInterval(made, PING_INTERVAL_MS) == NATS_OK &&
               natsOptions_SetMaxPingsOut(made, PINGS_UNANSWERED_MAX) == NATS_OK &&
               set_login(settings, listener, made);
    int result = set ? set_tls(settings, made, error)
                     : error_set(error, -EINVAL, "cluster: libnats refuses the settings");
    if (result < 0)
        natsOptions_Destroy(made);
    else
        *options = made;
    return result;
}

/* The library's own words can quote a URL, so they are used only for TLS. */
void servers_explain(natsStatus status, char *text, size_t size)
{
    static const char *const causes[] = {
        [NATS_CONNECTION_AUTH_FAILED] = "wrong or missing credentials",
        [NATS_SECURE_CONNECTION_WANTED] = "the server offers no TLS",
        [NATS_SECURE_CONNECTION_REQUIRED] = "the server requires TLS",
        [NATS_PROTOCOL_ERROR] = "refused in the handshake; it may want a client certificate",
        [NATS_NO_SERVER] = "no answer",
        [NATS_TIMEOUT] = "no answer",
    };
    if (status == NATS_SSL_ERROR)
        (void)snprintf(text, size, "TLS failed: %s", library_error());
    else if (status < COUNT_OF(causes) && causes[status])
        text_copy(text, size, causes[status]);
    else
        text_copy(text, size, natsStatus_GetText(status));
}
