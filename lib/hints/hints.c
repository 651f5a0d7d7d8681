#include "lib/hints/inquiry.h"
#include "lib/hints/script.h"
#include "lib/text/host.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define LINES_MAX 8 /* of each stream, for each phrase */
#define LINE_BYTES_MAX KIB
#define EXIT_NOT_FOUND 127
#define SSH_PORT 22
#define AMBIGUOUS " (ambiguous)"

static bool has_clue(const struct inquiry *inquiry, enum clue clue)
{
    return inquiry->clues & (1U << clue);
}

/* `past_proxy` is the hint for a jail that has one. */
static void say_no_network(struct inquiry *inquiry, const char *host, enum hint past_proxy)
{
    const struct layout *layout = inquiry_layout(inquiry);

    if (layout)
        inquiry_say_grant(inquiry, layout->hosts.count > 0 ? past_proxy : HINT_NO_NETWORK, host);
}

/* ssh names the port only once it has an address. */
static void inquire_into_ssh(struct inquiry *inquiry, const char *host, const struct line *line)
{
    const char *named = strstr(line->text, " port ");
    unsigned long port = named ? strtoul(named + strlen(" port "), NULL, 10) : 0;
    AUTO_FREE char *target = must_printf("%.*s:%lu", (int)strcspn(host, ":"), host,
                                         port > 0 && port <= UINT16_MAX ? port : SSH_PORT);

    say_no_network(inquiry, target, HINT_SSH);
}

static void inquire_into_network(struct inquiry *inquiry, enum clue clue, const struct line *line)
{
    bool is_local = false;
    AUTO_FREE char *host = line_find_host(line, &is_local);

    if (str_starts(line->text, "ssh: ") && !is_local)
        inquire_into_ssh(inquiry, host ? host : "HOST", line);
    else if (host)
        say_no_network(inquiry, host, HINT_PAST_PROXY);
    else if (clue == CLUE_NO_NETWORK && !is_local)
        inquiry->has_unnamed_host = true;
}

static void take_line(struct inquiry *inquiry, enum clue clue, const struct line *line)
{
    if (inquiry->reads_shown_text && !script_viewer_complains(line->text))
        return;
    inquiry->clues |= 1U << clue;
    if (clue <= CLUE_NO_PROGRAM)
        inquire_into_paths(inquiry, clue, line);
    else if (clue <= CLUE_NO_CONNECTION)
        inquire_into_network(inquiry, clue, line);
    else if (clue == CLUE_SUBMODULE_STAYS)
        inquiry_say(inquiry, HINT_SUBMODULE, NULL, NULL);
    else if (clue == CLUE_NO_REPOSITORY && !inquiry->git_folder &&
             str_starts(line->text + line->phrase_end, ": /"))
        inquiry->git_folder = must_strdup(line->text + line->phrase_end + strlen(": "));
}

/* A command that succeeds and has a phrase among its own words has searched for it, or echoed it.
 */
static void find_phrase(struct inquiry *inquiry, const char *text, const char *lower,
                        const struct phrase *phrase)
{
    const char *found = strstr(lower, phrase->text);

    if (!found || (!inquiry->has_failed && evidence_mentions(inquiry->evidence, phrase->text)))
        return;
    for (int count = 0; found && count < LINES_MAX; count++) {
        const char *before = memrchr(lower, '\n', (size_t)(found - lower));
        const char *start = before ? before + 1 : lower, *end = strchrnul(found, '\n');
        size_t length = (size_t)(end - start), at = (size_t)(found - start);
        if (length <= LINE_BYTES_MAX) {
            AUTO_FREE char *copy = must(strndup(text + (start - lower), length));
            take_line(inquiry, phrase->clue,
                      &(struct line){ copy, at, MIN(at + strlen(phrase->text), length) });
        }
        found = strstr(end, phrase->text);
    }
}

static void read_output(struct inquiry *inquiry, const struct excerpt *excerpt)
{
    if (excerpt->size == 0)
        return;
    AUTO_FREE char *text = excerpt_text(excerpt);
    AUTO_FREE char *lower = lower_case(text, strlen(text));

    for (const struct phrase *phrase = hint_phrases; phrase->text; phrase++)
        find_phrase(inquiry, text, lower, phrase);
}

/* What a command that succeeds prints on stdout is data, unless its errors go there too, as
 * those of `git submodule deinit` do. */
static bool may_have_errors_in_stdout(const struct inquiry *inquiry)
{
    const struct evidence *evidence = inquiry->evidence;

    return evidence->out->size > 0 &&
           (inquiry->has_failed || evidence->is_mixed || evidence_mentions(evidence, "2>&1") ||
            evidence_mentions(evidence, "deinit"));
}

static void explain_unexplained(struct inquiry *inquiry)
{
    const unsigned *said = inquiry->said;

    if (inquiry->has_unexplained_write && json_array_size(inquiry->hints) == 0) {
        const struct layout *layout = inquiry_layout(inquiry);
        if (layout && layout->workspace && !layout->is_workspace_writable)
            inquiry_say(inquiry, HINT_READ_ONLY_WORKSPACE, layout->policy, NULL);
        else
            inquiry_say(inquiry, HINT_READ_ONLY, NULL, NULL);
    }
    if (inquiry->has_unnamed_host && !said[HINT_NO_NETWORK] && !said[HINT_PAST_PROXY])
        say_no_network(inquiry, "HOST", HINT_PAST_PROXY);
}

static void explain_refused_host(struct inquiry *inquiry, const char *target)
{
    const struct layout *layout = inquiry_layout(inquiry);
    enum hint hint = HINT_REFUSED_HOST;

    if (target[0] == '(') /* the sum of those that are not named */
        return;
    for (size_t i = 0; layout && i < layout->hosts.count; i++)
        if (host_pattern_covers(layout->hosts.items[i], target))
            hint = HINT_PRIVATE_HOST;
    inquiry_say_grant(inquiry, hint, target);
}

/* The target is the rule that would allow it, or "METHOD HOST:PORT (ambiguous)". */
static void explain_refused_request(struct inquiry *inquiry, const char *target)
{
    const char *space = strchr(target, ' '), *mark = strstr(target, AMBIGUOUS);

    if (mark && space < mark) {
        AUTO_FREE char *host = must(strndup(space + 1, (size_t)(mark - space - 1)));
        inquiry_say(inquiry, HINT_AMBIGUOUS_REQUEST, host, NULL);
    } else if (space && !mark) {
        inquiry_say_grant(inquiry, HINT_REFUSED_REQUEST, target);
    }
}

/* Many programs try a call and do without it, so one counts only if something then went wrong. */
static void explain_forbidden_call(struct inquiry *inquiry, const json_t *denial)
{
    const char *name = text_in(denial, "target");
    enum hint hint = hint_for_call(name, text_in(denial, "family"));
    bool has_complained = has_clue(inquiry, CLUE_NOT_PERMITTED);

    if (hint != HINT_NONE && !inquiry->said[hint] &&
        (has_complained || (inquiry->has_failed && hint != HINT_OTHER_CALL)))
        inquiry_say(inquiry, hint, name, NULL);
}

/* If a forbidden call has ended the command, the receipt's message says so already. */
static void explain_denials(struct inquiry *inquiry)
{
    const json_t *receipt = inquiry->evidence->receipt, *denial = NULL;
    bool was_ended = str_equal(text_in(receipt, "outcome"), "syscall");
    size_t i = 0, hosts = 0;

    json_array_foreach (json_object_get(receipt, "denials"), i, denial) {
        if (str_equal(text_in(denial, "kind"), "host") && hosts++ < HINTS_MAX)
            explain_refused_host(inquiry, text_in(denial, "target"));
        else if (str_equal(text_in(denial, "kind"), "request"))
            explain_refused_request(inquiry, text_in(denial, "target"));
        else if (str_equal(text_in(denial, "kind"), "syscall") && !was_ended)
            explain_forbidden_call(inquiry, denial);
    }
}

static void explain_stage(struct inquiry *inquiry)
{
    const json_t *enforced = json_object_get(inquiry->evidence->receipt, "enforced");

    if (!has_clue(inquiry, CLUE_NO_COPY_UP) || !str_equal(text_in(enforced, "identity"), "caller"))
        return;
    const struct layout *layout = inquiry_layout(inquiry);
    if (layout && layout->is_staged)
        inquiry_say(inquiry, HINT_ROOTLESS_STAGE, NULL, NULL);
}

json_t *hints_find(const struct evidence *evidence)
{
    const json_t *receipt = evidence->receipt;
    const char *outcome = text_in(receipt, "outcome");
    json_int_t exit_code = json_integer_value(json_object_get(receipt, "exitCode"));
    struct inquiry inquiry = { .evidence = evidence,
                               .hints = must(json_array()),
                               .has_failed = !str_equal(outcome, "exited") || exit_code != 0,
                               .in_session = *text_in(receipt, "session") };

    if (exit_code == EXIT_NOT_FOUND || str_equal(outcome, "exec_failed"))
        inquire_into_program(&inquiry, text_in(receipt, "command"));
    /* That tells more than the interpreter's complaint would. */
    if (json_array_size(inquiry.hints) == 0) {
        read_output(&inquiry, evidence->err);
        inquiry.reads_shown_text = !evidence->is_mixed && script_only_shows(evidence->argv);
        if (may_have_errors_in_stdout(&inquiry))
            read_output(&inquiry, evidence->out);
    }
    explain_unexplained(&inquiry);
    if (has_clue(&inquiry, CLUE_NO_REPOSITORY))
        inquire_into_repository(&inquiry);
    explain_denials(&inquiry);
    explain_stage(&inquiry);
    if (has_clue(&inquiry, CLUE_BAD_CALL) ||
        (str_equal(outcome, "signaled") &&
         json_integer_value(json_object_get(receipt, "signal")) == SIGSYS))
        inquiry_say(&inquiry, HINT_32_BIT, NULL, NULL);
    if (evidence->ended_others && str_equal(outcome, "exited"))
        inquiry_say(&inquiry, HINT_BACKGROUND, NULL, NULL);
    layout_done(&inquiry.layout);
    free(inquiry.git_folder);
    return inquiry.hints;
}
