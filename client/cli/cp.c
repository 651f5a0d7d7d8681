#include "client/cli/cp.h"

#include "client/cli/commands.h"
#include "worker/paths/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: tooljail cp [OPTIONS] ID:PATH LOCAL\n"
    "       tooljail cp [OPTIONS] LOCAL ID:PATH\n\n"
    "Copies a file or a folder out of the session ID, or into it. A LOCAL of - is stdout or "
    "stdin.\n"
    "ID ends at the first colon. Start a LOCAL that has a colon with ./ or /.\n\n"
    "  --session ID   for an id with a colon or a slash; then write :PATH for ID:PATH\n"
    "  --uid UID      for root: the session is this caller's\n"
    "  --socket PATH  the supervisor's socket\n\n"
    "Example:\n  tooljail cp work:/tmp/screenshot.png .\n";

int copy_ask(struct copy *copy, const char *method, const char *path)
{
    int r = ask_set(&copy->ask, "path", path);

    return r < 0 ? r : ask_call(&copy->ask, method);
}

int copy_upgrade(struct copy *copy, const char *method, const char *path, int mode,
                 struct link **ret_link)
{
    struct ask *ask = &copy->ask;

    if (ask_set(ask, "path", path) < 0 || link_open(ask->socket, ret_link, &ask->err) < 0)
        return -ask->err.code;

    json_auto_t *parameters = must(json_copy(ask->parameters));
    if (mode >= 0)
        json_object_set_new(parameters, "mode", json_integer(mode));
    return link_upgrade(*ret_link, method, parameters, &ask->err);
}

int copy_conclude(struct copy *copy, struct link *link)
{
    json_auto_t *reply = NULL;

    return link_receive(link, true, &reply, &copy->ask.err);
}

int copy_go_on(struct copy *copy, int r)
{
    if (r >= 0 || r == -ESRCH || r == -EAGAIN || r == -ECONNRESET || r == -ECONNREFUSED)
        return r;
    complain("%s", copy->ask.err.message);
    copy->skipped = true;
    return 0;
}

/* Nothing says which folders the tools of this and earlier jails could write, so the only links
 * that are trusted are those in the root folder, such as /home on some hosts. */
int copy_resolve(struct copy *copy, const char *path)
{
    struct error *err = &copy->ask.err;
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FREE char *absolute = options_absolute_path(path, err);
    AUTO_STRV struct strv links = { 0 };
    AUTO_FOUND struct found found = { .fd = -1 };

    if (!absolute)
        return -err->code;

    int r = resolve(root, absolute, &found, &links);
    for (size_t i = 0; i < links.count; i += 2)
        if (strchr(links.items[i] + 1, '/'))
            return error_set(err, ELOOP,
                             "%s is a link, which a tool could have planted; name the real path "
                             "if you trust it, or - for a stream",
                             links.items[i]);
    return r < 0 ? error_system(err, -r, "%s", path) : fd_take(&found.fd);
}

char *copy_name(const char *path)
{
    AUTO_FREE char *whole = must_strdup(path);
    const char *name = basename(whole);

    return must_strdup(str_equal(name, "/") || str_equal(name, "..") ? "." : name);
}

char *copy_draft_name(void)
{
    return must_printf(".tooljail-cp-%08x%08x", arc4random(), arc4random());
}

bool copy_suspects(const struct copy *copy, const char *folder)
{
    AUTO_FREE char *name = copy_name(folder);
    AUTO_FREE char *top_name = copy_name(copy->top);

    return str_equal(name, top_name);
}

int copy_refuse_itself(struct copy *copy, const char *folder)
{
    return error_set(&copy->ask.err, EINVAL, "left out %s: it is the copy itself", folder);
}

bool copy_ends_in_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

char *copy_join(const char *folder, const char *name)
{
    if (str_equal(name, "."))
        return must_strdup(folder);
    return must_printf("%s%s%s", folder, copy_ends_in_slash(folder) ? "" : "/", name);
}

/* The PATH of ID:PATH, or of :PATH after --session; NULL for a local operand. */
static const char *path_of(const char *operand, const char *session)
{
    size_t id_length = strcspn(operand, ":/");

    if (operand[id_length] != ':' || (id_length == 0) != (session != NULL))
        return NULL;
    return operand[id_length + 1] ? operand + id_length + 1 : ".";
}

static int copy_operands(struct copy *copy, const char *session)
{
    struct ask *ask = &copy->ask;
    char **operands = ask->operands;

    if (!operands[0] || !operands[1] || operands[2] || !*operands[0] || !*operands[1])
        return error_set(&ask->err, EINVAL,
                         "name one source and one target, as in `tooljail cp ID:PATH LOCAL`");

    const char *from = path_of(operands[0], session), *to = path_of(operands[1], session);
    if (!from == !to)
        return error_set(&ask->err, EINVAL,
                         "one of the two must be %s:PATH and the other local; start a local path "
                         "that has a colon with ./",
                         session ? "" : "ID");

    const char *remote = operands[from ? 0 : 1];
    AUTO_FREE char *id = must(strndup(remote, strcspn(remote, ":")));
    int r = ask_set(ask, "session", session ? session : id);
    if (r == 0)
        r = from ? copy_out(copy, from, operands[1]) : copy_in(copy, operands[0], to);
    if (r == -ESRCH && !session && strchr(from ? from : to, ':'))
        return error_set(&ask->err, ESRCH, "%s; give an id that has a colon with --session",
                         ask->err.message);
    return r;
}

int command_cp(int argc, char **argv)
{
    struct copy copy = { 0 };
    const char *session = NULL, *uid = NULL;
    const struct flag flags[] = { { "session", .value = &session },
                                  { "uid", .value = &uid },
                                  { 0 } };

    signal(SIGXFSZ, SIG_IGN);
    int r = conduit_init(&copy.conduit);
    r = r < 0 ? error_system(&copy.ask.err, -r, "cannot make a pipe")
              : ask_parse(&copy.ask, argc, argv, flags, help, true);
    if (r == 0)
        r = ask_set_uid(&copy.ask, uid);
    if (r == 0)
        r = copy_operands(&copy, session);

    int status = ask_finish(&copy.ask, r);
    ask_done(&copy.ask);
    conduit_done(&copy.conduit);
    return copy.skipped ? EXIT_REFUSED : status;
}
