#include "helper/trust/java_store.h"

#include "lib/network/pem.h"
#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC 0xfeedfeed
#define VERSION 2
#define TRUSTED_ENTRY 2
#define DIGEST_BYTES 20 /* Java checks them only against a password */

static void put_number(struct pack *store, uint64_t number, unsigned bytes)
{
    while (bytes-- > 0)
        pack_bytes(store, &(uint8_t){ (uint8_t)(number >> 8 * bytes) }, 1);
}

static void put_sized(struct pack *store, const char *data, size_t size, unsigned size_bytes)
{
    put_number(store, size, size_bytes);
    pack_bytes(store, data, size);
}

void java_store_make(const char *pem, struct pack *store)
{
    AUTO_STRV struct strv certificates = { 0 };

    pem_find_certificates(pem, &certificates);
    put_number(store, MAGIC, 4);
    put_number(store, VERSION, 4);
    put_number(store, certificates.count, 4);
    for (size_t i = 0; i < certificates.count; i++) {
        AUTO_FREE char *alias = must_printf("%zu", i);
        size_t size = 0;
        AUTO_FREE char *der =
            base64_decode(certificates.items[i], strlen(certificates.items[i]), &size);

        put_number(store, TRUSTED_ENTRY, 4);
        put_sized(store, alias, strlen(alias), 2);
        put_number(store, 0, 8); /* when it was added */
        put_sized(store, "X.509", strlen("X.509"), 2);
        put_sized(store, der, size, 4);
    }
    pack_bytes(store, (uint8_t[DIGEST_BYTES]){ 0 }, DIGEST_BYTES);
}
