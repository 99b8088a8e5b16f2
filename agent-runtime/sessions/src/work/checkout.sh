#!/bin/sh
# The functions of the scripts in checkout.rs. Each works on the repository that it is called in, which may be a
# submodule. They keep their notes in its git folder:
#
#   rewarm-lfs      the filter for Git LFS, from $REWARM_LFS_FILTER
#   rewarm-carried  the files that were brought in before the session began
#   rewarm-large    how each file in Git LFS looked when the session began
#   rewarm-began    a submodule's commit and tree at that time
#   rewarm-staged   the commit at which a submodule was last staged
set -e
export GIT_LFS_SKIP_SMUDGE=1
tab='	'

git() {
    command git -c core.hooksPath=/dev/null -c gc.auto=0 "$@"
}

find_git_dir() {
    git_dir=$PWD/.git
    [ -d .git ] || git_dir=$(git rev-parse --absolute-git-dir)
}

# Puts HEAD on branch $1 wherever it is, which works during a merge too.
branch() {
    read -r head <.git/HEAD
    [ "$head" = "ref: refs/heads/$1" ] || { git update-ref "refs/heads/$1" HEAD && git symbolic-ref HEAD "refs/heads/$1"; }
}

# Sets $oddities to what `git add` would get wrong, which in most repositories is nothing. These are the lines of
# `git ls-files -sv` for files that git is told not to look at, for submodules, and for untracked repositories.
find_oddities() {
    oddities=$(git ls-files -svz --others --exclude-standard | tr '\0' '\n' | grep -aE '^([a-z] |H 160000 |\? .*/$)') || true
}

# Prints the paths of those oddities that start with $1.
paths_of() {
    [ -z "$oddities" ] || printf '%s\n' "$oddities" | sed -n "s/^$1[^$tab]*$tab//p"
}

# Prints a line for each path on standard input, which changes whenever the file does.
describe() {
    tr '\n' '\0' | xargs -0r stat -c '%i %s %y %z/%n' -- 2>/dev/null || true
}

is_submodule() {
    git config -z -f .gitmodules --get-regexp '\.path$' | tr '\0' '\n' | grep -qxF -e "$1"
}

# Makes a repository in a folder that is no submodule count as plain files. git looks into a folder once the index has
# an entry there, and `git add` drops that entry again. It fails if there is no such repository.
absorb_repositories() {
    [ -n "$oddities" ] || return 1
    { paths_of 'H 160000' && printf '%s\n' "$oddities" | sed -n 's|^? \(.*\)/$|\1|p'; } | {
        status=1
        while IFS= read -r path; do
            if [ -e "$path/.git" ] && ! is_submodule "$path"; then
                git update-index --force-remove -- "$path"
                git update-index --add --cacheinfo 100644 "$(git hash-object -w /dev/null)" "$path/.rewarm-entry"
                status=0
            fi
        done
        exit $status
    }
}

# git is told not to look at the files in Git LFS, which would take hashing them all. It must look at those that have
# changed since the session began.
reveal_large_files() {
    hidden=$(paths_of h)
    [ -n "$hidden" ] || return 0
    touch "$git_dir/rewarm-large"
    printf '%s\n' "$hidden" | describe | grep -axFf "$git_dir/rewarm-large" | cut -d/ -f2- >"$git_dir/rewarm-intact.$$"
    echo / >>"$git_dir/rewarm-intact.$$"
    printf '%s\n' "$hidden" | grep -avxFf "$git_dir/rewarm-intact.$$" | tr '\n' '\0' |
        git update-index -z --no-assume-unchanged --stdin
    rm "$git_dir/rewarm-intact.$$"
}

install_lfs_filter() {
    [ ! -e "$git_dir/rewarm-lfs" ] || return 0
    filter="sh '$git_dir/rewarm-lfs'"
    printf '[filter "lfs"]\n\tclean = %s clean\n\tsmudge = %s smudge\n\trequired = true\n' "$filter" "$filter" >>"$git_dir/config"
    printf %s "$REWARM_LFS_FILTER" >"$git_dir/rewarm-lfs"
}

# Prints the index entries of the submodules that nobody here has moved. A merge may have moved those entries, and must
# not be undone. Unless the index is a copy, the others are noted as staged.
unmoved_submodules() {
    [ -z "$oddities" ] || printf '%s\n' "$oddities" | sed -n 's/^H \(160000 \)/\1/p' | while IFS= read -r entry; do
        [ -e "${entry#*"$tab"}/.git" ] || continue
        (
            cd "./${entry#*"$tab"}"
            find_git_dir
            now=$(git rev-parse HEAD)
            if [ "$now" = "$(cat "$git_dir/rewarm-staged" 2>/dev/null)" ]; then
                printf '%s\n' "$entry"
            elif [ -z "$GIT_INDEX_FILE" ]; then
                echo "$now" >"$git_dir/rewarm-staged"
            fi
        )
    done
}

# `git add -A`, for every kind of file.
stage() {
    find_git_dir
    install_lfs_filter
    find_oddities
    for _ in 1 2 3 4 5 6 7 8; do
        absorb_repositories || break
        find_oddities
    done
    reveal_large_files
    unmoved=$(unmoved_submodules)
    git add -A
    [ -z "$unmoved" ] || printf '%s\n' "$unmoved" | tr '\n' '\0' | git update-index -z --index-info
}

# Prints the id of the files as they are, and leaves the index alone.
tree() (
    find_git_dir
    export GIT_INDEX_FILE="$git_dir/rewarm-index.$$"
    trap 'rm -f "$GIT_INDEX_FILE"' EXIT
    cp -p "$git_dir/index" "$GIT_INDEX_FILE"
    stage
    git write-tree
)

# Notes how things stand when a session begins. The files that are listed in $1 count as changed.
take_note() {
    find_git_dir
    find_oddities
    [ -n "$oddities" ] || return 0
    paths_of h | grep -avxFf "$1" | describe >"$git_dir/rewarm-large"
    paths_of 'H 160000' | while IFS= read -r path; do
        note_submodule "$path"
    done
}

# The same for the submodule at $1. What it has untracked by now is ignored from here on.
note_submodule() (
    [ -e "$1/.git" ] || return 0
    cd "./$1"
    find_git_dir
    echo / >"$git_dir/rewarm-carried"
    take_note "$git_dir/rewarm-carried"
    mkdir -p "$git_dir/info"
    leftovers=$(git ls-files -z --others --exclude-standard --directory | tr '\0' '\n' | sed 's/[[*?\ ]/\\&/g; s|^|/|')
    printf '\n__pycache__/\nnode_modules/\n%s\n' "$leftovers" >>"$git_dir/info/exclude"
    git rev-parse HEAD >"$git_dir/rewarm-staged"
    echo "$(git rev-parse HEAD) $(tree)" >"$git_dir/rewarm-began"
)

# Prints those paths on standard input that a merge of $1 has brought without their content: pointers into Git LFS, and
# submodules. One that has work of its own, by changed_submodules and the commit $2, is left as it is.
hollow_among() {
    [ -e .gitmodules ] || [ -n "$(git ls-files ':(attr:filter=lfs)')" ] || return 0
    changed=$(changed_submodules "$2" '' </dev/null)
    tr '\0' '\n' | sort -u | while IFS= read -r path; do
        if [ -d "$path" ]; then
            if printf '%s\n' "$changed" | grep -qxF -e "$path"; then continue; fi
        elif [ ! -f "$path" ] || [ "$(head -c 23 "./$path" | tr -d '\0')" != 'version https://git-lfs' ]; then
            continue
        fi
        if git --literal-pathspecs diff --cached --quiet "$1" -- "$path"; then printf '%s\n' "$path"; fi
    done
}

# Prints each submodule, at any depth and after the prefix $2, that has changes or commits which its own server lacks.
# The commits that $1 has for them are known to be there.
changed_submodules() {
    [ -e .gitmodules ] || return 0
    find_oddities
    paths_of 'H 160000' | while IFS= read -r path; do
        if [ ! -e "$path/.git" ] || ! is_submodule "$path"; then continue; fi
        recorded=$(git rev-parse -q --verify "$1:$path") || true
        (
            cd "./$path"
            find_git_dir
            began=$(cat "$git_dir/rewarm-began" 2>/dev/null) || true
            fetched=$(cut -f1 "$git_dir/FETCH_HEAD" 2>/dev/null) || true
            files=$(tree)
            if [ "$(git rev-parse HEAD) $files" != "$began" ]; then
                # shellcheck disable=SC2086 # Each holds any number of ids.
                own=$(git rev-list --ignore-missing -n 1 HEAD --not --remotes --tags $recorded ${began% *} $fetched --)
                if [ -n "$own" ] || [ "$files" != "$(git rev-parse 'HEAD^{tree}')" ]; then printf '%s\n' "$2$path"; fi
            fi
            changed_submodules HEAD "$2$path/"
        )
    done
}

# Prints those of its arguments that are files which git does not track.
untracked_among() {
    tracked=$(git --literal-pathspecs ls-files -z -- "$@" 2>/dev/null | tr '\0' '\n')
    for path; do
        case "
$tracked
" in *"
$path
"*) continue ;; esac
        [ ! -e "$path" ] || git -C "$(dirname "./$path")" --literal-pathspecs ls-files --error-unmatch -- "${path##*/}" >/dev/null 2>&1 ||
            printf '%s\n' "$path"
    done
}
