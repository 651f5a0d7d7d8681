/* Checkpoint N is the layers below N, which no overlay writes to any more. */
#pragma once

/* Removes the layers from `first` up, with their checkpoints. A negative errno on failure. */
int checkpoints_drop(int first);
