# Linked into the worker, but run only by an unprivileged process inside a jail.
tooljail_module(helper USES proto)
tooljail_module(helper/trust USES lib/base KEEPS lib/network)
tooljail_module(helper/git USES lib/base)
