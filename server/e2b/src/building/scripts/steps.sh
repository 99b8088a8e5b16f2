#!/bin/sh
# The steps that change files or users. Root runs it, with a function's name and that function's arguments.
set -eu

# Prints USER:GROUP for an owner, who may be a name, a number, or either with a group.
with_group() {
    case $1 in
    *:*) echo "$1" ;;
    *) echo "$1:$(id -g -- "$1" 2>/dev/null || echo "$1")" ;;
    esac
}

# make_folder PATH OWNER. The folders that are new belong to the owner, and the others stay as they are.
make_folder() {
    [ ! -d "$1" ] || return 0
    make_folder "$(dirname -- "$1")" "$2"
    [ -d "$1" ] || mkdir -- "$1"
    chown -- "$(with_group "$2")" "$1"
}

# make_file PATH OWNER. A file that exists keeps its content.
make_file() {
    make_folder "$(dirname -- "$1")" "$2"
    [ -e "$1" ] || : >"$1"
    [ -f "$1" ]
    chown -- "$(with_group "$2")" "$1"
}

# add_user NAME
add_user() {
    case $1 in
    *:*) ;;
    *[!0-9]*) id -- "$1" >/dev/null 2>&1 || if command -v useradd >/dev/null; then
        useradd --create-home --shell /bin/bash -- "$1"
    else
        adduser -D -s /bin/bash -- "$1"
    fi ;;
    esac
}

# place FOLDER SOURCE ROOT TARGET OWNER MODE. FOLDER has the unpacked upload, and is removed. SOURCE is what the user
# named, and ROOT its part before any pattern. A folder's contents go into TARGET. So does a file, if TARGET is a folder
# or ends with a slash.
place() {
    source=$1/$2
    [ -e "$source" ] || [ -L "$source" ] || source=$1/$3
    chown -hR -- "$(with_group "$5")" "$1"
    [ -z "$6" ] || chmod -R -- "$6" "$1"
    if [ -d "$source" ] && [ ! -L "$source" ]; then
        make_folder "$4" "$5"
        # The entries are copied, since a copy of the folder would give the target its owner and its mode.
        find "$source" -mindepth 1 -maxdepth 1 -exec sh -c 'exec cp -a --remove-destination -- "$@" "$0"' "$4" {} +
    else
        case $4 in
        */ | */.) make_folder "$4" "$5" ;;
        *) make_folder "$(dirname -- "$4")" "$5" ;;
        esac
        cp -a --remove-destination -- "$source" "$4"
    fi
    rm -rf -- "$1"
}

"$@"
