/* The caller's time zone, locale and trusted certificates. */
#pragma once

#include "client/base/toolchains_survey.h"

void toolchains_add_settings(struct survey *survey);
