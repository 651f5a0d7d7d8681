#include "lib/network/pem.h"

#include "lib/base/pack.h"
#include "lib/text/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define BLANKS " \t\r\n"

int pem_open_system_bundle(void)
{
    /* Debian and Arch, Fedora, openSUSE, Alpine. */
    static const char *const paths[] = { "/etc/ssl/certs/ca-certificates.crt",
                                         "/etc/pki/tls/certs/ca-bundle.crt",
                                         "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem" };
    int fd = -1;

    for (size_t i = 0; i < ARRAY_LEN(paths) && fd < 0; i++) /* an image may have a pipe there */
        fd = open(paths[i], O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

char *pem_read(int fd)
{
    struct pack text = { 0 };
    char piece[32 * KIB];
    ssize_t n;

    while ((n = pread(fd, piece, sizeof(piece), (off_t)text.size)) > 0 && text.size <= PEM_FILE_MAX)
        pack_bytes(&text, piece, (size_t)n);
    if (n != 0 || text.size > PEM_FILE_MAX) {
        free(text.data);
        return NULL;
    }
    pack_string(&text, "");
    return text.data;
}

/* Its first bytes say how long it is. Even the smallest has more than 127. */
static bool is_whole(const char *base64)
{
    size_t digits = strspn(base64, BASE64_DIGITS), length = strlen(base64), size = digits * 6 / 8;
    AUTO_FREE uint8_t *der =
        digits > 8 ? (uint8_t *)base64_decode(base64, 8, &(size_t){ 0 }) : NULL;

    if (!der || der[0] != 0x30 || length % 4 != 0 || length - digits > 2 ||
        base64[digits + strspn(base64 + digits, "=")])
        return false;
    return der[1] == 0x81 ? size == 3U + der[2]
                          : der[1] == 0x82 && size == 4U + (der[2] << 8 | der[3]);
}

bool pem_find_certificates(const char *text, struct strv *certificates)
{
    bool is_sound = true;

    for (const char *at = text; (at = strstr(at, BEGIN));) {
        at += strlen(BEGIN);
        size_t size = (size_t)(strchrnul(at, '-') - at);
        AUTO_FREE char *base64 = must_calloc(size + 1, 1);
        char *out = base64;

        for (const char *line = at; (line += strspn(line, BLANKS)) < at + size;) {
            size_t length = strcspn(line, BLANKS "-");
            out = mempcpy(out, line, length);
            line += length;
        }
        if (str_starts(at + size, END) && is_whole(base64))
            strv_add(certificates, base64);
        else
            is_sound = false;
    }
    return is_sound;
}
