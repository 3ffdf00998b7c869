# shellcheck shell=bash
# Sourced by .ci/run: times its stages, and runs one job at a time beside them.

logs=$(mktemp -d)
job=

clock() {
    printf '%3d:%02d' $(($1 / 60)) $(($1 % 60))
}

# stage COMMAND...
stage() {
    local began=$SECONDS
    echo "== $*"
    "$@"
    echo "$(clock $((SECONDS - began))), until $(clock $SECONDS)  $*" | tee -a "$logs/times"
}

# beside COMMAND...: starts the job, in a process group of its own so that all of it can be ended.
beside() {
    set -m
    "$@" </dev/null >"$logs/job" 2>&1 &
    job=$!
    set +m
}

# Waits for the job and shows its log. Its failure ends the run.
join() {
    local status=0
    wait "$job" || status=$?
    job=
    cat "$logs/job"
    [ "$status" = 0 ] || { echo "The stage above failed with status $status." >&2 && exit "$status"; }
}

finish() {
    [ -z "$job" ] || kill -- "-$job" 2>/dev/null || true
    [ ! -e "$logs/times" ] || { echo "== Minutes of the stages that passed" && cat "$logs/times"; }
    rm -rf "$logs"
}
trap finish EXIT
