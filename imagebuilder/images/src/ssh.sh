#!/bin/sh
# Runs OpenSSH's server in a guest, on standard input and output. It needs no more than BusyBox has.
#
#   set-up USER   prepares the guest, once. It exits with 3 if there is no sshd that runs here.
#   serve         serves one connection, whose commands get the variables in $REWARM_SSH_VARIABLES.
#
# The API has checked the caller, so any key is accepted. Only root can start this server, and it opens no port.
set -e
tools=/opt/tools/ssh
state=/opt/rewarm-ssh
# The name to log in with, whoever the image's user is.
alias=rewarm-ssh

has_entry() {
    grep -q "^$1:" "$2"
}

# Adds a second name for the user $1, which is NAME or UID with an optional :GROUP. Having no entry in /etc/shadow, it
# is never locked.
add_alias() {
    user=${1%%:*}
    name=$user uid=$user gid=$user home=/ shell=
    while IFS=: read -r each _ its_uid its_gid _ its_home its_shell; do
        if [ "$each" = "$user" ] || [ "$its_uid" = "$user" ]; then
            name=$each uid=$its_uid gid=$its_gid home=$its_home shell=$its_shell
            break
        fi
    done </etc/passwd
    case $1 in *:*) gid=$(awk -F: -v group="${1#*:}" '$1 == group { id = $3 } END { print id == "" ? group : id }' /etc/group) ;; esac
    case $shell in */nologin | */false) shell= ;; esac
    [ -x "$shell" ] || shell=/bin/bash
    [ -x "$shell" ] || shell=/bin/sh
    echo "$name" >$state/user
    if has_entry $alias /etc/passwd; then return; fi
    awk -F: -v name="$name" -v alias=$alias 'index("," $4 ",", "," name ",") { $0 = $0 "," alias } 1' /etc/group >$state/group
    cat $state/group >/etc/group
    echo "$alias:*:$uid:$gid::$home:$shell" >>/etc/passwd
}

set_up() {
    if $tools/bin/rsync --version >/dev/null 2>&1; then
        mkdir -p $state/bin
        ln -sf $tools/bin/rsync $tools/bin/scp $state/bin/
        PATH=$PATH:$tools/bin
    fi
    sshd=$(command -v sshd) || exit 3
    add_alias "$1"
    has_entry sshd /etc/passwd || echo 'sshd:*:65533:65533::/var/empty:/bin/false' >>/etc/passwd
    [ -e $state/host-key ] || ssh-keygen -q -t ed25519 -N '' -f $state/host-key
    # Debian's profile replaces a login shell's PATH.
    mkdir -p /etc/profile.d
    # shellcheck disable=SC2016 # It is for that shell to expand.
    echo 'PATH=${REWARM_PATH:-$PATH}' >/etc/profile.d/00-rewarm-ssh.sh
    cat >$state/config <<END
HostKey $state/host-key
AuthenticationMethods publickey
AuthorizedKeysFile none
AuthorizedKeysCommand /bin/echo %t %k
AuthorizedKeysCommandUser root
PermitRootLogin yes
Subsystem sftp internal-sftp
AcceptEnv LANG LC_* COLORTERM
PrintMotd no
LogLevel ERROR
ClientAliveInterval 60
ClientAliveCountMax 10
END
    echo "$sshd" >$state/sshd
}

serve() {
    read -r sshd <$state/sshd
    read -r user <$state/user
    # Where the builds of sshd confine their unprivileged part.
    mkdir -p /run/sshd /var/empty
    exec "$sshd" -i -e -f $state/config -o "SetEnv $REWARM_SSH_VARIABLES USER=$user LOGNAME=$user"
}

case $1 in
set-up) set_up "$2" ;;
serve) serve ;;
esac
