#include "daemon/server/config/settings.h"

#include "lib/base/pack.h"
#include "proto/platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LISTS(settings)                                                                            \
    {                                                                                              \
        &(settings)->view, &(settings)->view_paths, &(settings)->watch.patterns,                   \
            &(settings)->own_files, &(settings)->state_dirs, &(settings)->hidden_files,            \
            &(settings)->certificates                                                              \
    }

struct settings *current_settings;

struct settings *settings_new(void)
{
    return settings_ref(must_calloc(1, sizeof(struct settings)));
}

struct settings *settings_ref(struct settings *settings)
{
    settings->references++;
    return settings;
}

void settings_unref(struct settings *settings)
{
    if (!settings || --settings->references > 0)
        return;
    struct strv *lists[] = LISTS(settings);
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        strv_done(lists[i]);
    config_free(settings->config);
    policy_set_done(&settings->policies);
    filter_set_done(&settings->filters);
    free(settings);
}

int settings_pack(const struct settings *settings, struct error *err)
{
    const struct strv *lists[] = LISTS(settings);
    const struct config *config = settings->config;
    struct pack pack = { 0 };

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        pack_strv(&pack, lists[i]);
    pack_bytes(&pack, &settings->watch.newest, sizeof(settings->watch.newest));
    pack_bytes(&pack, &config->budget, sizeof(config->budget));
    pack_strv(&pack, &config->ids);
    pack_sized(&pack, config->text, config->text_size);
    pack_bytes(&pack, &settings->policies.count, sizeof(settings->policies.count));
    for (size_t i = 0; i < settings->policies.count; i++) {
        pack_string(&pack, settings->policies.items[i]->path);
        pack_string(&pack, settings->policies.items[i]->text);
    }
    int r = filter_set_pack(&settings->filters, &pack);
    if (r == 0)
        r = sealed_memfd("tooljail-settings", pack.data, pack.size);
    free(pack.data);
    return r < 0 ? error_system(err, -r, "store the settings") : r;
}

static int unpack_config(struct unpack *from, struct config **ret_config, struct error *err)
{
    AUTO_STRV struct strv ids = { 0 };
    struct budget budget; /* its defaults come from /proc, and --max-running may have changed it */
    size_t size;

    unpack_bytes(from, &budget, sizeof(budget));
    unpack_strv(from, &ids);
    const char *text = unpack_sized(from, &size);
    if (config_parse_again(platform.config_path, text, size, &ids, ret_config, err) < 0)
        return -err->code;
    (*ret_config)->budget = budget;
    return 0;
}

static int unpack_policies(struct unpack *from, struct policy_set *ret_set, struct error *err)
{
    size_t count;

    unpack_bytes(from, &count, sizeof(count));
    AUTO_FREE struct policy_file *files = must_calloc(count, sizeof(*files));
    for (size_t i = 0; i < count; i++) {
        files[i].name = unpack_string(from);
        files[i].text = unpack_string(from);
        files[i].size = strlen(files[i].text);
    }
    return policy_set_from_files(files, count, ret_set, err);
}

static int unpack(struct unpack *from, struct settings *settings, struct error *err)
{
    struct strv *lists[] = LISTS(settings);

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        unpack_strv(from, lists[i]);
    unpack_bytes(from, &settings->watch.newest, sizeof(settings->watch.newest));
    if (unpack_config(from, &settings->config, err) < 0 ||
        unpack_policies(from, &settings->policies, err) < 0)
        return -err->code;
    int r = filter_set_unpack(from, &settings->filters);
    return r < 0 || from->bad ? error_system(err, r < 0 ? -r : EBADMSG, "read the settings") : 0;
}

int settings_unpack(int fd, struct settings **ret_settings, struct error *err)
{
    struct stat status;
    char *bytes = MAP_FAILED;

    if (fstat(fd, &status) < 0 ||
        (bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)) == MAP_FAILED)
        return error_system(err, errno, "read the settings");
    struct settings *settings = settings_new();
    int r = unpack(&(struct unpack){ .at = bytes, .left = (size_t)status.st_size }, settings, err);
    munmap(bytes, (size_t)status.st_size);
    if (r < 0)
        settings_unref(settings);
    else
        *ret_settings = settings;
    return r;
}
