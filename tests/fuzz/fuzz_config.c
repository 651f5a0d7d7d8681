/* A configuration file. The server gets from the loader what the loader has read. */
#include "daemon/server/config/settings.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct settings loaded = { 0 }, *passed = NULL;
    struct error err;

    if (config_parse("c.json", (const char *)data, size, &loaded.config, &err) < 0) {
        require(str_starts(err.message, "c.json:"));
        return 0;
    }
    require(config_ceiling(loaded.config, 0, 0, NULL, 0));

    AUTO_CLOSE int fd = settings_pack(&loaded, &err);
    require(settings_unpack(fd, &passed, &err) == 0);
    require(!config_ceiling(loaded.config, 1001, 1001, NULL, 0) ==
            !config_ceiling(passed->config, 1001, 1001, NULL, 0));
    settings_unref(passed);
    config_free(loaded.config);
    return 0;
}
