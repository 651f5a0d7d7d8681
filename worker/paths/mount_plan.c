/* The places of a survey, and its last stage: which of them become mounts, and in what order. */

#include "proto/surveyor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PLACES_MAX 1024
/* A survey runs outside the call's limits, and a tool chooses where its links lead. */
#define STEPS_LEAST 1024
#define STEPS_A_RULE 16
#define STEPS_A_GRANT 64 /* the relative rules hold in each */

static struct place *innermost(const struct survey *survey, const char *path,
                               const struct place *except)
{
    struct place *best = NULL;

    for (size_t i = 0; i < survey->count; i++) {
        struct place *place = &survey->places[i];
        if (place != except && path_within(path, place->at.path) &&
            (!best || strlen(place->at.path) > strlen(best->at.path)))
            best = place;
    }
    return best;
}

struct place *survey_find(const struct survey *survey, const char *path)
{
    return innermost(survey, path, NULL);
}

int surveyor_refuse(struct surveyor *s, const struct rule *rule, const char *path, int r)
{
    bool hosts_fault = r == -EMFILE || r == -ENFILE || r == -ENOMEM || r == -EIO;

    if (r == -EAGAIN)
        return error_set(s->err, EAGAIN, "%s changed while it was opened", path);
    if (r == -E2BIG)
        return error_set(s->err, EINVAL,
                         "%s: the links at %s take too many steps to follow; remove them",
                         rule->origin, path);
    return error_set(s->err, hosts_fault ? -r : EINVAL, "%s: cannot open %s: %s", rule->origin,
                     path, strerrordesc_np(-r));
}

int surveyor_add_place(struct surveyor *s, struct place place, const char *path)
{
    struct survey *survey = s->survey;

    if (survey->count == PLACES_MAX)
        return error_set(s->err, EINVAL, "the call needs more than %d mounts", PLACES_MAX);
    int r = resolve_exact(s->root_fd, path, &place.at);
    if (r < 0)
        return surveyor_refuse(s, place.rule, path, r == -ENOENT || r == -ELOOP ? -EAGAIN : r);
    survey->places = must(reallocarray(survey->places, survey->count + 1, sizeof(place)));
    survey->places[survey->count++] = place;
    return 0;
}

/* Outer before inner; for one path, hidden first. */
static int compare_places(const void *a, const void *b)
{
    const struct place *left = a, *right = b;
    int order = strcmp(left->at.path, right->at.path);

    return order ? order : (int)right->access - (int)left->access;
}

/* Drops what is hidden, and what changes nothing: a mount would only get in the way of renames. */
static void drop_needless(struct survey *survey)
{
    size_t total = survey->count;

    if (total > 0)
        qsort(survey->places, total, sizeof(struct place), compare_places);
    survey->count = 0;
    for (size_t i = 0; i < total; i++) {
        struct place place = survey->places[i];
        const struct place *around = survey_find(survey, place.at.path);
        place.nested = around != NULL;
        if (around && (around->access == ACCESS_NONE ||
                       (around->access == place.access && around->uid == place.uid)))
            found_done(&place.at);
        else
            survey->places[survey->count++] = place;
    }
}

/* A link in place of such a folder would send the guarded path somewhere else. */
static int pin_passed(struct surveyor *s)
{
    STRV_FOREACH (path, &s->passed) {
        const struct place *around = survey_find(s->survey, *path);
        if (!around || around->access != ACCESS_WRITE || str_equal(around->at.path, *path))
            continue;
        struct place pin = *around;
        pin.nested = true;
        if (surveyor_add_place(s, pin, *path) < 0)
            return -s->err->code;
    }
    return 0;
}

/* A mount point cannot be renamed, so the folders above a guarded path become mounts as well. */
static int pin_parents(struct surveyor *s)
{
    struct survey *survey = s->survey;
    int r = 0;

    for (size_t i = 0, total = survey->count; i < total && r == 0; i++) {
        const struct place *inner = &survey->places[i];
        const struct place *around = innermost(survey, inner->at.path, inner);
        if (!around || around->access != ACCESS_WRITE)
            continue;

        struct place pin = *around;
        size_t outer_length = strlen(around->at.path);
        AUTO_FREE char *path = must_strdup(inner->at.path);
        pin.nested = true;
        for (char *end; r == 0 && (end = strrchr(path, '/')) > path + outer_length;) {
            *end = '\0';
            r = surveyor_add_place(s, pin, path);
        }
    }
    if (survey->count > 0)
        qsort(survey->places, survey->count, sizeof(struct place), compare_places);
    return r;
}

static void surveyor_done(struct surveyor *s)
{
    for (size_t i = 0; i < s->grant_count; i++) {
        found_done(&s->grants[i].at);
        strv_done(&s->grants[i].links);
    }
    free(s->grants);
    strv_done(&s->roots);
    strv_done(&s->written);
    strv_done(&s->granted);
    strv_done(&s->known_links);
    strv_done(&s->passed);
}

int survey_take(const struct plan *plan, int root_fd, struct survey *survey, struct error *err)
{
    __attribute__((cleanup(surveyor_done))) struct surveyor s = {
        .plan = plan,
        .root_fd = root_fd,
        .survey = survey,
        .err = err,
        .grants = must_calloc(plan->rule_count, sizeof(struct grant)),
        .steps_left = STEPS_LEAST + STEPS_A_RULE * (int64_t)plan->rule_count,
    };

    for (size_t i = 0; i < plan->rule_count; i++)
        s.steps_left += plan->rules[i].kind < RULE_PROTECT ? STEPS_A_GRANT : 0;
    *survey = (struct survey){ 0 };
    strv_add_all(&s.roots, &plan->read_roots);
    strv_add_all(&s.roots, &plan->write_roots);
    if (survey_add_grants(&s) < 0 || survey_add_guards(&s) < 0)
        return -err->code;
    drop_needless(survey);
    return pin_passed(&s) < 0 ? -err->code : pin_parents(&s);
}

static bool text_equal(const char *a, const char *b)
{
    return a && b ? str_equal(a, b) : a == b;
}

static bool list_equal(const struct strv *a, const struct strv *b)
{
    bool equal = a->count == b->count;

    for (size_t i = 0; equal && i < a->count; i++)
        equal = str_equal(a->items[i], b->items[i]);
    return equal;
}

bool survey_equal(const struct survey *a, const struct survey *b)
{
    bool equal = a->count == b->count && list_equal(&a->links, &b->links) &&
                 list_equal(&a->watched_protected, &b->watched_protected) &&
                 list_equal(&a->watched_hidden, &b->watched_hidden) &&
                 list_equal(&a->unfollowed, &b->unfollowed) &&
                 text_equal(a->workspace, b->workspace) && text_equal(a->home, b->home);

    for (size_t i = 0; equal && i < a->count; i++) {
        const struct place *left = &a->places[i], *right = &b->places[i];
        equal = found_equal(&left->at, &right->at) && left->access == right->access &&
                left->uid == right->uid && left->gid == right->gid;
    }
    return equal;
}

void survey_done(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        found_done(&survey->places[i].at);
    free(survey->places);
    free(survey->workspace);
    free(survey->home);
    strv_done(&survey->links);
    strv_done(&survey->watched_protected);
    strv_done(&survey->watched_hidden);
    strv_done(&survey->unfollowed);
    *survey = (struct survey){ 0 };
}
