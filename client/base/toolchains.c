#include "client/base/toolchains.h"

#include "client/base/image.h"
#include "client/base/outside.h"
#include "client/base/toolchains_caches.h"
#include "client/base/toolchains_path.h"
#include "client/base/toolchains_settings.h"

#include <stdlib.h>

/* Makes `request` the latest, and returns whether it got any path. */
static bool fill(struct toolchains *toolchains, json_t *request, const json_t *plan)
{
    __attribute__((cleanup(survey_done))) struct survey survey;
    struct error err;

    survey_init(&survey, request, plan);
    if (toolchains->step == WITHOUT_GRANTS) {
        survey.bounded = true;
        strv_done(&survey.roots);
    }
    if (!survey.has_image) /* the host's programs need the host's libraries */
        toolchains_add_path(&survey, toolchains->command);
    toolchains_add_settings(&survey);
    if (survey.has_image && image_add_variables(request, &err) < 0)
        survey_notice(&survey, "%s", err.message);
    if (toolchains->step < WITHOUT_CACHES)
        toolchains_add_caches(&survey, toolchains->command);
    toolchains_hide_unused_store(&survey);

    json_incref(request);
    json_decref(toolchains->latest);
    free(toolchains->notice);
    toolchains->only_missing = survey.only_missing;
    toolchains->latest = request;
    toolchains->notice = survey.notice ? must_strdup(survey.notice) : NULL;
    return survey.added > 0;
}

json_t *toolchains_add(struct toolchains *toolchains, json_t *request, char *const *command)
{
    *toolchains = (struct toolchains){ .command = command, .bare = must(json_deep_copy(request)) };
    return fill(toolchains, request, NULL) ? json_incref(toolchains->bare) : NULL;
}

char *toolchains_add_within(json_t *request, const json_t *plan, char *const *command)
{
    struct toolchains toolchains = { .command = command, .step = WITHIN_CEILING };

    fill(&toolchains, request, plan);
    json_decref(toolchains.latest);
    return toolchains.notice;
}

static json_t *advance(struct toolchains *toolchains, const json_t *bare, const json_t *plan)
{
    json_auto_t *request = must(json_deep_copy(bare));

    toolchains->step++;
    fill(toolchains, request, plan);
    return toolchains->latest;
}

static bool same_field(const json_t *a, const json_t *b, const char *field)
{
    const json_t *ours = json_object_get(a, field), *theirs = json_object_get(b, field);

    return ours == theirs || json_equal(ours, theirs);
}

json_t *toolchains_next(struct toolchains *toolchains, json_t *bare, struct link *link)
{
    if (!bare || toolchains->step == WITHOUT_GRANTS)
        return NULL;

    json_auto_t *refused = json_incref(toolchains->latest);
    json_auto_t *plan = link ? outside_ask_plan(link, bare) : NULL;
    while (toolchains->step < WITHOUT_GRANTS) {
        json_t *request = advance(toolchains, bare, plan);
        if (!same_field(request, refused, "read") || !same_field(request, refused, "cache") ||
            !same_field(request, refused, "hide"))
            return request;
    }
    return NULL;
}

json_t *toolchains_fit(struct toolchains *toolchains, json_t *bare, struct link *link)
{
    json_auto_t *plan = link ? outside_ask_plan(link, bare) : NULL;

    return advance(toolchains, bare, plan);
}

void toolchains_done(struct toolchains *toolchains)
{
    json_decref(toolchains->latest);
    free(toolchains->notice);
    json_decref(toolchains->bare);
    toolchains->latest = toolchains->bare = NULL;
    toolchains->notice = NULL;
}
