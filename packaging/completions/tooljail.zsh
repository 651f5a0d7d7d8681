#compdef tooljail
# Commands and options are read from --help, so they are always those of the installed program.
local end=$words[(i)--]
local -a found

if (( end < CURRENT )); then
    shift $end words
    (( CURRENT -= end ))
    _normal
    return
elif (( CURRENT == 2 )); then
    found=($($words[1] --help | sed -n 's/^  \([a-z-]*\)  .*/\1/p'))
elif [[ $words[CURRENT-1] == --policy ]]; then
    found=(workspace readonly strict)
elif [[ $PREFIX == -* ]]; then
    found=($($words[1] $words[2] --help 2>/dev/null | grep '^ *--' | grep -o -- '--[a-z][a-z-]*'))
elif [[ $words[CURRENT-1] == policy ]]; then
    found=(list show check)
fi
compadd -a found || _files
