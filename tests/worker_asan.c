/* Linked into the worker and the clerk of a sanitized build, whose size counts toward each tool's
 * peak memory. Both end by _exit or exec, so the leak check never runs there, and preparing it
 * takes 0.8 MiB. UBSan's tables of messages take as much, so the worker's checks trap instead, and
 * ASan reports the trap with its stack. */
const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "detect_leaks=0:handle_sigill=1:malloc_context_size=2";
}
