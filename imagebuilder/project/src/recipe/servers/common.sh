#!/bin/sh
# The start of each server's script, which runs as root. The server itself runs as nobody.
set -e
cd /
export HOME="/var/lib/rewarm/$SERVER_NAME"
install -d -o 65534 -g 65534 "$HOME"
# Other programs may know the server by its name, as they would know a container.
grep -qxF "127.0.0.1 $SERVER_NAME" /etc/hosts || echo "127.0.0.1 $SERVER_NAME" >>/etc/hosts
export AS_NOBODY='chroot --userspec=65534:65534 /'
PATH=$PATH:/usr/sbin
