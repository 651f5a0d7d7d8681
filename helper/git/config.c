#include "helper/git/config.h"
