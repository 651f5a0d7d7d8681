# shellcheck shell=bash
# Commands and options are read from --help, so they are always those of the installed program.
_tooljail() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words i
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            ((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$current")
            return
        fi
    done
    local command=("${COMP_WORDS[1]}")
    if [[ "${COMP_WORDS[1]} ${COMP_WORDS[2]:-}" =~ ^(session |stage |mcp (un)?wrap$) ]] &&
        ((COMP_CWORD > 2)); then
        command+=("${COMP_WORDS[2]}")
    fi
    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | sed -n 's/^  \([a-z-]*\)  .*/\1/p')
    elif [[ $previous == --policy ]]; then
        words="workspace agent readonly strict"
    elif [[ $previous == --outcome ]]; then
        words="exited signaled timeout cpu_time memory tasks disk syscall canceled closed"
        words+=" exec_failed setup_failed interrupted"
    elif [[ $current == -* ]]; then
        words=$("$1" "${command[@]}" --help 2>/dev/null | grep '^ *--' | grep -o -- '--[a-z][a-z-]*')
    elif [[ $previous == policy ]]; then
        words="list show check"
    elif [[ $previous == mcp ]] && ((COMP_CWORD == 2)); then
        words="wrap unwrap"
    elif [[ $previous == supervisor ]]; then
        words="start status stop"
    elif [[ $previous == session ]]; then
        words="open list update pause resume close"
    elif [[ $previous == stage ]] && ((COMP_CWORD == 2)); then
        words="list diff commit discard checkpoint rollback"
    elif [[ $previous == --stage || (${COMP_WORDS[1]} == stage && $COMP_CWORD == 3) ]]; then
        words=$("$1" stage list 2>/dev/null | sed -n '2,$s/^\([[:alnum:]._@-]*\) .*/\1/p')
    elif [[ $previous =~ ^(--session|forward|update|pause|resume|close)$ ]]; then
        # An id is anyone's text, and compgen expands its words, so only plain ones are offered.
        words=$("$1" session list 2>/dev/null | sed -n '2,$s/^\([[:alnum:]._@-]*\) .*/\1/p')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current" | sort -u)
}
complete -o default -F _tooljail tooljail
