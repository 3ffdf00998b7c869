# shellcheck shell=bash disable=SC2154
# Appends the shell's part to a save: for each name, that name, a NUL, a script and a NUL.
# cells.rs sets the variables. This runs in a copy of the shell, so it need not tidy up.

builtin set +o nounset +o xtrace +o verbose
builtin trap - DEBUG RETURN
__cellkeep_done=

__cellkeep_put() {
    builtin printf '%s\0%s\0' "$1" "${2//"$__cellkeep_scratch"/@cellkeep-scratch@}" || exit 1
    __cellkeep_done+=",\"$1\""
}

{
    IFS=' ' builtin read -r -a __cellkeep_list <<<"$__cellkeep_names"
    for __cellkeep_name in "${__cellkeep_list[@]}" "${!_@}"; do
        [[ $__cellkeep_name == _ || $__cellkeep_name == __cellkeep_* ]] ||
            __cellkeep_put "$__cellkeep_name" "$(builtin declare -p -- "$__cellkeep_name")"
    done
    builtin mapfile -t __cellkeep_list <<<"$(builtin declare -F)"
    for __cellkeep_name in "${__cellkeep_list[@]##* }"; do
        [[ $__cellkeep_name == exit || $__cellkeep_name == __cellkeep_* ]] ||
            __cellkeep_put "$__cellkeep_name" "$(builtin declare -pf -- "$__cellkeep_name")"
    done
    if [[ $PWD/ == "$__cellkeep_workspace"/* ]]; then
        __cellkeep_put PWD "builtin cd -- \"\$__cellkeep_workspace\"$(builtin printf %q "${PWD#"$__cellkeep_workspace"}")"
    else
        __cellkeep_put PWD "builtin cd -- $(builtin printf %q "$PWD")"
    fi
} >>"$__cellkeep_path" || exit 1

builtin printf '\n{"done":[%s],"skipped":[]}\n' "${__cellkeep_done#,}"
