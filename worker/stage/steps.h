/* The steps that stages and caches add. Each does nothing for a jail that has neither. */
#pragma once

#include "worker/base/jail.h"

/* taking.c */
step_fn find_stage, take_stage;
/* stagehand.c */
step_fn start_stagehand, receive_overlays;
/* chores.c */
step_fn run_chore;
