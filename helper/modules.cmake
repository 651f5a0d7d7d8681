# Linked into the worker, but run only by an unprivileged process inside a jail.
tooljail_module(helper USES lib/base)
tooljail_module(helper/git USES lib/base)
