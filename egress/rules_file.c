#include "egress/rules_file.h"

#include "egress/control.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static int unpack_rules(struct unpack *from, struct server *server, struct strv *dns_servers,
                        struct error *err)
{
    AUTO_STRV struct strv private_hosts = { 0 };
    AUTO_GRANTS struct grants grants = { 0 };
    struct rules *rules = &server->rules;

    unpack_strv(from, &private_hosts);
    unpack_strv(from, dns_servers);
    unpack_strv(from, &server->verifier.certificates);
    const char *upstream = unpack_string(from);
    unpack_strv(from, &rules->upstream.exceptions);
    grants_unpack(from, &grants);
    if (from->bad || from->left > 0)
        return error_set(err, EBADMSG, "the supervisor's rules are malformed");

    STRV_FOREACH (host, &private_hosts)
        if (rules_add_private(rules, *host, err) < 0)
            return -err->code;
    control_set_grants(server, &grants);
    return upstream[0] ? upstream_parse(upstream, &rules->upstream, err) : 0;
}

int rules_file_read(int fd, struct server *server, struct strv *dns_servers, struct error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_system(err, errno, "find the supervisor's rules");

    AUTO_FREE char *bytes = must_calloc((size_t)status.st_size + 1, 1);
    ssize_t size = pread(fd, bytes, (size_t)status.st_size, 0);
    if (size < 0)
        return error_system(err, errno, "read the supervisor's rules");

    struct unpack from = { .at = bytes, .left = (size_t)size };
    return unpack_rules(&from, server, dns_servers, err);
}
