#include <arpa/inet.h>
#include <string.h>

#include "profilefs/probes/sockets.h"

void socket_address_format(const struct socket_address *address, char text[ADDRESS_SIZE])
{
    *text = '\0';
    if (address->kind != ADDRESS_IP)
        return;
    struct in6_addr ip;
    memcpy(&ip, address->ip, sizeof(ip));
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&ip);
    char host[INET6_ADDRSTRLEN];
    inet_ntop(is_v4 ? AF_INET : AF_INET6, &address->ip[is_v4 ? 3 : 0], host, sizeof(host));
    if (address->port)
        snprintf(text, ADDRESS_SIZE, is_v4 ? "%s:%u" : "[%s]:%u", host, address->port);
    else
        text_copy(text, ADDRESS_SIZE, host);
}
