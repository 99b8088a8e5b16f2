#!/bin/bash
# Runs one of the model's commands as if in the shell of the one before. Each has a process of its own, so that it can be
# timed out, cancelled and found again after a restart. It starts in the checkout, and takes:
#
#   $1  the command
#   $2  the name of the file under .git that keeps the folder, the variables and the functions
#   $3  the names of the image's variables, which that file replaces
#   $4  the names of those that the runtime sets anew each time, such as secrets, which are never saved
#   $5  `background` if it must save nothing, or `verifying` if a failure within a pipeline counts
#
# The files are written over, and end with a mark, since ext4 writes a file to its disk at once if it was emptied first.
#
# It is sent as one line, so that bash's messages count the command's own lines. So each statement ends with a semicolon.
# shellcheck disable=SC2086,SC1090 # $3 and $4 hold any number of names, and the file is made here.
__rewarm_command=$1 __rewarm_state=$PWD/.git/$2 __rewarm_fresh=$4;
__rewarm_own='@(__rewarm_*|BASH*|COMP_*|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|HOSTNAME|IFS|LINENO|OPTIND|PIPESTATUS|PPID|PWD|?(S)RANDOM|SECONDS|SHELLOPTS|SHLVL|UID|_)';
if [ -s "$__rewarm_state" ]; then
    for __rewarm_name in $4; do __rewarm_given+=${!__rewarm_name@A}$'\n'; done;
    unset -v $3;
    . "$__rewarm_state";
    eval "$__rewarm_given";
fi;
__rewarm_folder=$PWD;
__rewarm_save() {
    set +euxC;
    local IFS=$' \n' __rewarm_names;
    unset -f __rewarm_save;
    unset -v $__rewarm_fresh;
    shopt -s extglob;
    { compgen -v -X "$__rewarm_own"; printf '\0'; } 1<>"$__rewarm_state.names";
    read -rd '' __rewarm_names <"$__rewarm_state.names";
    {
        printf 'shopt -s extglob\ncd %q\n' "$PWD";
        declare -p $__rewarm_names;
        declare -f;
        echo return;
    } 1<>"$__rewarm_state";
    [ "$PWD" = "$__rewarm_folder" ] || echo "[The shell is now in $PWD.]";
};
[ "$5" = background ] || trap '{ __rewarm_save; } 2>/dev/null' EXIT;
[ "$5" != verifying ] || set -o pipefail;
set --;
eval "$__rewarm_command"
