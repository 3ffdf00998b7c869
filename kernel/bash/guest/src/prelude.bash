# shellcheck shell=bash
# What a new shell runs first. shell.rs fills in REPORT_PIPE and STOP_SIGNAL.
# A cell may define any function, so each command here is asked for as a builtin.

set +o history +o histexpand
unset HISTFILE
# The status of the last cell. It is empty while a cell runs.
__cellkeep_status=0

__cellkeep_begin() {
    builtin set -o errtrace -- "$__cellkeep_status"
    # Bash loses its place in its input if it is interrupted from a trap while it waits for a line.
    builtin trap '{ [[ ! ${BASH_SOURCE-} ]] || __cellkeep_abandon 130; } 2>/dev/null' STOP_SIGNAL
    builtin trap '{ __cellkeep_on_error $?; } 2>/dev/null' ERR
    __cellkeep_status=
    builtin return "$1"
}

# Takes the cell's number and the status of its last command. It may be called twice for one cell.
__cellkeep_finish() {
    __cellkeep_status=${__cellkeep_status:-$2}
    builtin set +o errexit
    builtin trap - ERR
    # Between cells this would break off that wait, with the keeper's SIGINT just behind it.
    builtin trap '' STOP_SIGNAL
    {
        # A function may have been read with extglob on. What a signal cuts short gets no last line.
        builtin printf '\0builtin cd -- %q\nbuiltin shopt -s extglob\n' "${PWD-}" &&
            builtin declare -p && builtin echo ": '" && builtin declare -F && builtin echo "'" &&
            builtin declare -f && builtin alias -p &&
            builtin umask -p && builtin shopt -p && builtin set +o &&
            builtin printf '# %s %s\0' "$1" "$__cellkeep_status"
        builtin true
        # A shell that cannot report, as after `set -r`, would leave its cell live for ever.
    } >|REPORT_PIPE || builtin kill -KILL $$
}

# Ends the running cell with this status, from any depth. SIGINT takes the shell back to its prompt.
__cellkeep_abandon() {
    [[ -z ${__cellkeep_status-} && $BASHPID == "$$" ]] || builtin return 0
    __cellkeep_status=$1
    # With its output closed, this fails only if it has a trap of the cell's own to print.
    if builtin trap -p INT >&-; then
        builtin kill -INT $$
        # The signal is held while bash reads a command substitution, and acts after that.
        builtin return 0
    fi
    builtin trap - INT
    builtin kill -INT $$
    # From inside that trap bash can miss the signal, and the cell must not go on.
    __cellkeep_finish exit "$1"
    builtin exit "$1"
}

__cellkeep_on_error() {
    [[ ! -o errexit ]] || __cellkeep_abandon "$1"
}

exit() {
    {
        builtin set -- "${1-$?}"
        # The subshell turns any argument into a status, as bash would.
        [[ $BASHPID != "$$" ]] || { (builtin exit "$1") && :; __cellkeep_abandon $?; }
    } 2>/dev/null
    builtin exit "$1"
}

readonly -f __cellkeep_begin __cellkeep_finish __cellkeep_abandon __cellkeep_on_error
# Some errors end even an interactive shell, such as an unset variable under `set -eu`.
trap '{ __cellkeep_finish exit $?; } 2>/dev/null' EXIT
