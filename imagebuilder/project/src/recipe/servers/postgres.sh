#!/bin/sh
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :)
unset PGHOST PGPORT PGUSER PGPASSWORD PGDATABASE
install -d -m 1777 /run/postgresql
if [ ! -d "$HOME/data" ]; then
    rm -rf "$HOME/new"
    $AS_NOBODY initdb -D "$HOME/new" -U postgres --auth=trust --encoding=UTF8 --locale=C.UTF-8 --no-sync
    printf '%s\n' "$SERVER_SQL" | $AS_NOBODY postgres --single -D "$HOME/new" -c exit_on_error=on postgres >/dev/null
    mv "$HOME/new" "$HOME/data"
fi
# After a boot, the process that this file names is some other program.
rm -f "$HOME/data/postmaster.pid"
exec $AS_NOBODY postgres -D "$HOME/data" -p "$SERVER_PORT" -h '*' -k /run/postgresql,/tmp
