/* hog KIND COUNT SECONDS: takes a bounded amount of something, says how much it got, and holds it.
 * KIND is "memory" (COUNT MiB), "processes" or "threads". */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *rest(void *unused)
{
    pause();
    return unused;
}

static int take_memory(void)
{
    char *block = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (block == MAP_FAILED)
        return -1;
    memset(block, 1, 1 << 20);
    return 0;
}

static int take_process(void)
{
    pid_t pid = fork();

    if (pid == 0) {
        sleep(600);
        _exit(0);
    }
    return pid < 0 ? -1 : 0;
}

static int take_thread(void)
{
    pthread_t thread;

    return pthread_create(&thread, NULL, rest, NULL) == 0 ? 0 : -1;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    int (*take)(void) = take_memory;
    long wanted = strtol(argv[2], NULL, 10), taken = 0;

    if (strcmp(argv[1], "processes") == 0)
        take = take_process;
    if (strcmp(argv[1], "threads") == 0)
        take = take_thread;
    while (taken < wanted && take() == 0)
        taken++;
    if (dprintf(STDOUT_FILENO, "%ld\n", taken) < 0)
        return 1;
    sleep((unsigned)strtol(argv[3], NULL, 10));
    return 0;
}
