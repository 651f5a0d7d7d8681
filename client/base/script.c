#include "client/base/script.h"

#include "client/base/options.h"

#include <errno.h>
#include <string.h>

static const char keeper[] = {
#include "script.inc"
    0
};

/* One line, so that the shell's messages give the script's own line numbers. */
static const char run[] = "eval \"$_tj_main\"; eval \" $_tj_script\"; "
                          "{ _tj_status=$?; set +aeuvx; } 2>/dev/null; "
                          "_tj_finish; exit $_tj_status";
static const char choose[] =
    "[ -x /bin/bash ] && exec /bin/bash -c \"$1\" bash; exec /bin/sh -c \"$1\" sh";

static json_t *given_names(json_t *request)
{
    AUTO_FREE char *names = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&names, &size));
    const char *name;
    const json_t *value;

    json_object_foreach (json_object_get(request, "env"), name, value)
        fprintf(stream, "%s ", name);
    fputs(json_object_get(request, "cwd") ? "PWD " : "", stream);
    fputs(json_object_get(request, "terminal") ? "TERM " : "", stream);
    fclose(stream);
    return must(json_string(must(names)));
}

int script_set(json_t *request, const char *script, struct error *err)
{
    json_auto_t *text = json_string(script);

    if (!text)
        return error_set(err, EINVAL, "the command is not UTF-8");
    if (strlen(script) > SCRIPT_MAX)
        return error_set(err, EINVAL, "the command has more than 127 KiB");

    json_t *added = must(json_pack("{ss sO so}", "_tj_main", keeper, "_tj_script", text,
                                   "_tj_given", given_names(request)));
    json_object_update_new(options_member(request, "env", json_object), added);
    json_object_set_new(request, "argv", json_pack("[sssss]", "/bin/sh", "-c", choose, "sh", run));
    return 0;
}

void script_keep_apart(json_t *request, const char *name)
{
    options_default_variable(request, "_tj_apart", name);
}
