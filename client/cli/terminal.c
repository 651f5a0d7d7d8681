#include "client/cli/terminal.h"

#include "client/base/options.h"
#include "client/base/pump.h"
#include "client/base/request_policy.h"
#include "lib/policy/limits.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Plain text, a visible cursor, the main screen, and no mouse, focus or paste reports. */
static const char reset_modes[] = "\033[0m\033[?25h\033[?1047l\033[?1000l\033[?1002l\033[?1003l"
                                  "\033[?1006l\033[?1004l\033[?2004l";

bool terminal_wanted(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && !in_background(STDIN_FILENO);
}

json_t *terminal_size(void)
{
    struct winsize size = { 0 };

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return must(json_pack("{s:i, s:i}", "rows", size.ws_row ? size.ws_row : 24, "columns",
                          size.ws_col ? size.ws_col : 80));
}

void terminal_describe(json_t *request)
{
    json_t *limits = options_member(request, "limits", json_object);
    const char *timeout = limit_infos[LIMIT_TIMEOUT].wire_name;

    json_object_set_new(request, "terminal", terminal_size());
    json_object_set_new(request, "stdin", json_pack("{s:b}", "stream", true));
    if (!json_object_get(limits, timeout) && !request_policy_sets_limit(request, LIMIT_TIMEOUT))
        json_object_set_new(limits, timeout, json_integer(LIMIT_CEILING));
    options_default_variable(request, "TERM", getenv("TERM"));
    options_default_variable(request, "COLORTERM", getenv("COLORTERM"));
    options_default_variable(request, "NO_COLOR", getenv("NO_COLOR"));
}

int terminal_make_raw(struct terminal *terminal, struct error *err)
{
    /* From the background this stops the job until it has the terminal, and so the right modes. */
    tcdrain(STDIN_FILENO);
    if (tcgetattr(STDIN_FILENO, &terminal->saved) < 0)
        return error_system(err, errno, "cannot read the terminal's modes");

    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) < 0)
        return error_system(err, errno, "cannot put the terminal in raw mode");
    terminal->raw = true;
    return 0;
}

void terminal_restore(struct terminal *terminal, bool reset)
{
    if (!terminal->raw)
        return;
    if (reset)
        write_waiting(STDOUT_FILENO, reset_modes, sizeof(reset_modes) - 1);
    /* Pending input was meant for the tool, or asked for by it: keep it from the caller's shell. */
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &terminal->saved);
    terminal->raw = false;
}

static volatile sig_atomic_t lent;

void terminal_take_back(bool reset)
{
    if (!lent || in_background(STDOUT_FILENO))
        return;
    if (reset)
        write_waiting(STDOUT_FILENO, reset_modes, sizeof(reset_modes) - 1);
    tcflush(STDOUT_FILENO, TCIFLUSH);
    lent = false;
}

static void take_back_and_die(int number)
{
    terminal_take_back(true);
    raise(number);
}

void terminal_lend(void)
{
    static const int fatal[] = { SIGINT, SIGTERM, SIGQUIT };
    const struct sigaction action = { .sa_handler = take_back_and_die, .sa_flags = SA_RESETHAND };
    struct sigaction old;

    lent = isatty(STDOUT_FILENO);
    for (size_t i = 0; lent && i < ARRAY_LEN(fatal); i++)
        if (sigaction(fatal[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
}
