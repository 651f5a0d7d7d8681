# shellcheck shell=dash disable=SC2030,SC2031 # _tj_save means to change no variable
# Runs $_tj_script in a session's jail, in the folder and with the exported variables that earlier
# scripts left. Both clients send this text, for bash or any other POSIX shell to evaluate.
#
# What scripts have changed is kept as one file a variable, PWD among them: "=" and the value, or
# nothing for one that was unset. A file is replaced whole and is never evaluated. The variables
# named in $_tj_given came with this command, and take the place of the kept ones. Scripts that
# come with $_tj_apart share what is kept only with those that have the same.

_tj_kept=/dev/shm/.tooljail-sh${_tj_apart:+-$_tj_apart}
_tj_newline='
'

_tj_is_name() {
    case $1 in '' | _ | _tj_* | [0-9]* | *[!A-Za-z0-9_]*) return 1 ;; esac
}

# Sets _tj_names to the names in $_tj_exports, with a space on both sides of each.
_tj_list() {
    local IFS="$_tj_newline" _tj_line
    _tj_names=' '
    set -f
    for _tj_line in $_tj_exports; do
        case $_tj_line in 'export '* | 'declare -'*) ;; *) continue ;; esac
        _tj_line=${_tj_line%%=*}
        _tj_is_name "${_tj_line##* }" && _tj_names="$_tj_names${_tj_line##* } "
    done
    set +f
}

# Sets _tj_value to what is kept for the name $1. Fails if nothing is, or if the name was given.
_tj_read() {
    case " $_tj_given " in *" $1 "*) return 1 ;; esac
    _tj_is_name "$1" && [ -f "$_tj_kept/$1" ] || return
    _tj_value=
    IFS= read -r _tj_value <"$_tj_kept/$1" || return 0 # it has just one line
    _tj_value=$(command -p cat "$_tj_kept/$1" && echo .) && _tj_value=${_tj_value%.}
}

_tj_load() {
    if _tj_read PWD && [ "$_tj_value" ] && ! cd -- "${_tj_value#=}"; then
        : >"$_tj_kept/PWD"
        return 1
    fi
    for _tj_name in "$_tj_kept"/*; do
        _tj_name=${_tj_name##*/}
        if [ "$_tj_name" != PWD ] && _tj_read "$_tj_name"; then
            case $_tj_value in
            =*) command export "$_tj_name=${_tj_value#=}" ;;
            *) command unset "$_tj_name" ;;
            esac
        fi
    done
    export PWD
    _tj_exports=$(export -p)
    _tj_list
    _tj_exports_before=$_tj_exports _tj_names_before=$_tj_names
    eval "set -- $_tj_names"
    for _tj_name; do eval "_tj_before_$_tj_name=\${$_tj_name+=\$$_tj_name}"; done
}

# Writes only what this script has changed, so scripts that run at once undo nothing of each other.
_tj_save() (
    _tj_list
    _tj_new=
    umask 077
    set +C
    eval "set -- $_tj_names $_tj_names_before"
    for _tj_name; do
        case $_tj_names in
        *" $_tj_name "*) eval "_tj_value=\${$_tj_name+=\$$_tj_name}" ;;
        *) _tj_value= ;;
        esac
        eval "[ \"\$_tj_value\" = \"\$_tj_before_$_tj_name\" ]" && continue
        [ -d "$_tj_kept" ] || command -p mkdir -p "$_tj_kept"
        [ "$_tj_new" ] || _tj_new=$(command -p mktemp -d "$_tj_kept/.XXXXXX") || exit
        command printf %s "$_tj_value" >"$_tj_new/$_tj_name" || exit
    done
    [ "$_tj_new" ] || exit 0
    command -p mv -f "$_tj_new"/* "$_tj_kept" && command -p rmdir "$_tj_new"
)

# Once, and not in a subshell: bash can run its parent's trap in one that is killed as it starts.
# shellcheck disable=SC3028
_tj_finish() {
    [ ! "$_tj_finished" ] && [ "${BASHPID:-$$}" = $$ ] || return 0
    _tj_finished=yes
    _tj_exports=$(export -p)
    [ "$_tj_exports" = "$_tj_exports_before" ] || _tj_save >/dev/null 2>&1 ||
        echo "tooljail: the folder and variables could not be kept" >&2
}

# shellcheck disable=SC2154 # these come in the environment, and are taken out of it
{
    set -- "$_tj_script" "$_tj_given"
    unset _tj_main _tj_script _tj_given _tj_apart
    _tj_script=$1 _tj_given=$2
    set --
}

# A script that was meant for one folder must not run in another.
if ! _tj_load 2>/dev/null; then
    printf 'tooljail: not run, as %s cannot be entered; the next script starts in %s\n' \
        "${_tj_value#=}" "$PWD" >&2
    exit 125
fi
trap '{ set +aeuvx; } 2>/dev/null; _tj_finish' EXIT
