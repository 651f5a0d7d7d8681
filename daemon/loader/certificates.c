#include "daemon/loader/certificates.h"

#include "daemon/loader/spellings.h"
#include "lib/network/pem.h"
#include "lib/policy/file.h"

#include <errno.h>

#define FILE_MAX MIB

static int load(const char *path, struct strv *certificates, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size, before = certificates->count;

    if (file_load(path, FILE_MAX, true, &text, &size, err) < 0)
        return -err->code;
    if (!pem_find_certificates(text, certificates))
        return error_set(err, EINVAL, "%s has a certificate that is damaged or cut short", path);
    if (certificates->count == before)
        return error_set(err, EINVAL,
                         "%s has no \"BEGIN CERTIFICATE\"; if it is DER or UTF-16, convert it to "
                         "PEM in plain text",
                         path);
    return 0;
}

int certificates_load(struct settings *settings, struct strv *files, struct error *err)
{
    STRV_FOREACH (path, &settings->config->trusted_certificates) {
        if (load(*path, &settings->certificates, err) < 0)
            return error_set(err, err->code, "\"trustedCertificates\": %s", err->message);
        spellings_add(files, *path);
    }
    return 0;
}
