tooljail_module(lib/base) # libc only: the one library that root code shares
tooljail_module(lib/text USES lib/base)
tooljail_module(lib/path USES lib/base)
tooljail_module(lib/wildcard USES lib/base)
tooljail_module(lib/network USES lib/text)
tooljail_module(lib/policy USES lib/network lib/wildcard LINKS jansson md seccomp)
tooljail_module(lib/hints USES lib/path lib/text lib/wildcard LINKS jansson)
