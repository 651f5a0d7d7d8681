/* What a jail will see of the caller's surroundings, and the only ways to add to that. */
#pragma once

#include "client/base/toolchains_files.h"

#include <jansson.h>

/* All paths are real ones. */
struct survey {
    json_t *request;
    char *home, *workspace; /* either may be NULL */
    struct strv seen;       /* folders, files and links that the jail has so far */
    struct strv given;      /* those of them that it had before any addition */
    struct strv written;    /* where a tool can write, and so could have planted anything */
    struct strv hidden, caches;
    struct strv managed; /* installations that need no second look */
    struct strv roots;   /* if `bounded`, nothing outside these is granted */
    bool bounded, has_image;
    size_t room;       /* for more paths in the request */
    size_t added;      /* how many it has got */
    size_t withheld;   /* how many the roots or the room have kept out */
    char *notice;      /* the first thing that the caller has to be told */
    bool only_missing; /* that is only of programs which will not be found */
};

/* `plan` is what Explain says of the request, or NULL. */
void survey_init(struct survey *survey, json_t *request, const json_t *plan);
void survey_done(struct survey *survey);
void survey_notice(struct survey *survey, const char *format, ...) PRINTF(2);
void survey_notice_outside(struct survey *survey, const char *variable, const char *path);

bool survey_sees(const struct survey *survey, const char *real);
bool survey_reaches(const struct survey *survey, const struct way *way);
bool survey_reaches_name(const struct survey *survey, const char *path);

/* Whether a link on the way lies where a tool of this call can write. */
bool survey_is_planted(const struct survey *survey, const struct way *way);

/* Whether no link on the way can be one by which a tool, in this call or any other, leads out of
 * its project. */
bool survey_trusts(const struct survey *survey, const struct way *way);

/* Whether a folder is one that many things share, such as the home, ~/.local or /tmp. */
bool survey_is_shared(const struct survey *survey, const char *real);

/* The real folder that a variable names, or else `usual`, which may be relative to the home. NULL
 * if that is missing or shared, or if a tool could have redirected it. The caller frees it. */
char *survey_folder(const struct survey *survey, const char *named, const char *usual);

/* Adds a real path to the request's list `field`, if it may. */
bool survey_add(struct survey *survey, const char *field, const char *real);

/* These return whether the jail will have it. A part that is a link never widens the view. */
bool survey_grant(struct survey *survey, const char *real);
bool survey_grant_parts(struct survey *survey, const char *folder, const char *const *parts);
bool survey_grant_links(struct survey *survey, const char *name, const struct way *way);

/* Both hide what the caller has not granted, and fail if there is no room for all of it. */
bool survey_hide(struct survey *survey, const char *real);
bool survey_hide_parts(struct survey *survey, const char *folder, const char *const *parts);

/* Sets a variable to the jail's name for `path`, unless the caller has set it. */
void survey_pass_path(struct survey *survey, const char *variable, const char *path);

/* For a value such as PATH's. An empty `*list` is NULL. */
void colon_list_add(char **list, const char *item);
