#!/bin/sh
set -- --dir "$HOME" --port "$SERVER_PORT" --protected-mode no
if [ -n "$SERVER_USER" ] && [ "$SERVER_USER" != default ]; then
    password=">$SERVER_PASSWORD"
    [ -n "$SERVER_PASSWORD" ] || password=nopass
    set -- "$@" --user "$SERVER_USER" on "$password" '~*' '&*' +@all
elif [ -n "$SERVER_PASSWORD" ]; then
    set -- "$@" --requirepass "$SERVER_PASSWORD"
fi
exec $AS_NOBODY redis-server "$@"
