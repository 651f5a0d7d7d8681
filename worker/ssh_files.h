/* The texts with which a jail's ssh finds the proxy. It knows no proxy variables of its own. */
#pragma once

#define SSH_CONNECT_PATH "etc/ssh/through-proxy"

/* A jail's home starts empty, and nobody is there to confirm a key. */
#define SSH_CONFIG                                                                                 \
    "Match host *,!localhost,!127.0.0.1,!::1 exec \"printenv all_proxy\"\n"                        \
    "\tProxyCommand bash /" SSH_CONNECT_PATH " %h %p\n"                                            \
    "\tStrictHostKeyChecking accept-new\n"

#define SSH_CONNECT                                                                                \
    "host=$1 proxy=${all_proxy#http://}\n"                                                         \
    "[[ $host != *:* ]] || host=[$host]\n"                                                         \
    "exec 3<>\"/dev/tcp/${proxy%:*}/${proxy##*:}\" || exit\n"                                      \
    "printf 'CONNECT %s:%s HTTP/1.1\\r\\n\\r\\n' \"$host\" \"$2\" >&3\n"                           \
    "read -r _ status _ <&3\n"                                                                     \
    "while read -r line <&3 && [[ $line != $'\\r' ]]; do :; done\n"                                \
    "[[ $status == 200 ]] || { cat <&3 >&2; exit 1; }\n"                                           \
    "cat <&0 >&3 2>&- &\n"                                                                         \
    "exec cat <&3\n"
