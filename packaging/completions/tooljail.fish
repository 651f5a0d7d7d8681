# Commands and options are read from --help, so they are always those of the installed program.
function __tooljail_words
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    if set -l end (contains -i -- -- $words)
        __fish_complete_subcommand --commandline $words[(math $end + 1)..]
    else if test (count $words) = 1
        $words[1] --help | string replace -rf '^  ([a-z-]+)  +(.*)' '$1\t$2'
    else if test "$words[-1]" = --policy
        printf '%s\n' workspace agent readonly strict
    else if string match -q -- '-*' "$current"
        set -l last 2
        contains -- "$words[2]" session stage; and set last 3
        contains -- "$words[2..3]" "mcp wrap" "mcp unwrap"; and set last 3
        $words[1..$last] --help 2>/dev/null | string match -re '^ *--' | string match -ra -- '--[a-z][a-z-]*'
    else if test "$words[-1]" = policy
        printf '%s\n' list show check
    else if test "$words[2..]" = mcp
        printf '%s\n' wrap unwrap
    else if test "$words[2..]" = supervisor
        printf '%s\n' start status stop
    else if test "$words[-1]" = session
        printf '%s\n' open list update pause resume close
    else if test "$words[2..]" = stage
        printf '%s\n' list diff commit discard checkpoint rollback
    else if test "$words[-1]" = --stage; or test "$words[2] "(count $words) = "stage 3"
        $words[1] stage list 2>/dev/null | sed -n '2,$s/ .*//p'
    else if contains -- "$words[-1]" --session forward update pause resume close
        $words[1] session list 2>/dev/null | sed -n '2,$s/ .*//p'
    else
        __fish_complete_path "$current"
    end
end
complete -c tooljail -f -a '(__tooljail_words)'
