/* Linked into the worker and the clerk of a sanitized build. Both end by _exit or exec, so the leak
 * check never runs there. Preparing it takes 0.8 MiB, which would count toward each tool's peak
 * memory.
 */
const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}
