#compdef tooljail
# Commands and options are read from --help, so they are always those of the installed program.
local end=$words[(i)--]
local -a found subcommand=($words[2])
[[ "$words[2,3]" == (session *|stage *|mcp wrap|mcp unwrap) ]] && (( CURRENT > 3 )) && subcommand+=($words[3])

if (( end < CURRENT )); then
    shift $end words
    (( CURRENT -= end ))
    _normal
    return
elif (( CURRENT == 2 )); then
    found=($($words[1] --help | sed -n 's/^  \([a-z-]*\)  .*/\1/p'))
elif [[ $words[CURRENT-1] == --policy ]]; then
    found=(workspace agent readonly strict)
elif [[ $PREFIX == -* ]]; then
    found=($($words[1] $subcommand --help 2>/dev/null | grep '^ *--' | grep -o -- '--[a-z][a-z-]*'))
elif [[ $words[CURRENT-1] == policy ]]; then
    found=(list show check)
elif [[ $words[2] == mcp && $CURRENT == 3 ]]; then
    found=(wrap unwrap)
elif [[ $words[2] == supervisor && $CURRENT == 3 ]]; then
    found=(start status stop)
elif [[ $words[CURRENT-1] == session ]]; then
    found=(open list update pause resume close)
elif [[ $words[2] == stage && $CURRENT == 3 ]]; then
    found=(list diff commit discard checkpoint rollback)
elif [[ $words[CURRENT-1] == --stage || ($words[2] == stage && $CURRENT == 4) ]]; then
    found=($($words[1] stage list 2>/dev/null | sed -n '2,$s/ .*//p'))
elif [[ $words[CURRENT-1] == (--session|forward|update|pause|resume|close) ]]; then
    found=($($words[1] session list 2>/dev/null | sed -n '2,$s/ .*//p'))
fi
compadd -a found || _files
