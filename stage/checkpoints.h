/* Checkpoint N is the layers below N, which no overlay writes to any more. */
#pragma once

/* Removes the layers from `first` up, with their checkpoints. It needs layers_open, and returns a
 * negative errno on failure. */
int checkpoints_drop(int first);
