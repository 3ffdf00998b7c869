#!/bin/sh
# Runs the user's npm. Outside a project, its packages go into the layer and not the current folder.
layer=${0%/bin/npm}

folder=$PWD
while [ -n "$folder" ]; do
    # Under the basic sandbox, a file that is out of reach still passes `test -r`.
    if true 2>/dev/null <"$folder/package.json"; then
        exec "$layer/npm" "$@"
    fi
    folder=${folder%/*}
done

for word; do
    case $word in
    install | i | add | uninstall | remove | rm | update | ls | list)
        exec "$layer/npm" --prefix "$layer" "$@"
        ;;
    -*) ;;
    *) break ;;
    esac
done
exec "$layer/npm" "$@"
