/* A removed memory cgroup lives on, "dying", for as long as a page of file cache is charged to it.
 * A host with memory to spare would gather them without end, each holding kernel memory. */
#pragma once

/* To be told of each removal below `calls_fd`, which stays open. Never blocks. */
void dying_note_removal(int calls_fd);
