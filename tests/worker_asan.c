/* Linked into the worker of a sanitized build. The worker ends by _exit or exec, so the leak check
 * never runs there. Preparing it takes 0.8 MiB, which would count toward each tool's peak memory.
 */
const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}
