# shellcheck shell=bash disable=SC2154
# Runs the scripts that save.bash wrote. cells.rs sets the variables.

__cellkeep_skipped=
# A function may have been read with extglob on.
__cellkeep_options=$(builtin shopt -p extglob) || builtin shopt -s extglob
while IFS= builtin read -r -d '' __cellkeep_name && IFS= builtin read -r -d '' __cellkeep_script; do
    __cellkeep_why="the shell refused it, as it does a name that is read-only"
    [[ $__cellkeep_name != PWD ]] || __cellkeep_why="the folder is not there"
    builtin eval "${__cellkeep_script//@cellkeep-scratch@/"$__cellkeep_scratch"}" ||
        __cellkeep_skipped+=",[\"$__cellkeep_name\",\"$__cellkeep_why\"]"
done <"$__cellkeep_path" || exit 1
builtin eval "builtin $__cellkeep_options"

builtin printf '\n{"done":[],"skipped":[%s]}\n' "${__cellkeep_skipped#,}"
builtin unset __cellkeep_{name,names,options,path,scratch,script,skipped,why,workspace}
