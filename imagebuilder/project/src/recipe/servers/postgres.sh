#!/bin/sh
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :)
unset PGHOST PGPORT PGUSER PGPASSWORD PGDATABASE
install -d -m 1777 /run/postgresql
if [ ! -d "$HOME/data" ]; then
    rm -rf "$HOME/new"
    # Tests name the usual container's locale, and depend on its order. A base that is not Debian may lack its source.
    locale=en_US.UTF-8
    locale -a | grep -qx en_US.utf8 || localedef --inputfile=en_US --charmap=UTF-8 $locale || locale=C.UTF-8
    $AS_NOBODY initdb -D "$HOME/new" -U postgres --auth=trust --encoding=UTF8 --locale=$locale --no-sync
    printf '%s\n' "$SERVER_SQL" | $AS_NOBODY postgres --single -D "$HOME/new" -c exit_on_error=on postgres >/dev/null
    mv "$HOME/new" "$HOME/data"
fi
# After a boot, the process that this file names is some other program.
rm -f "$HOME/data/postmaster.pid"
exec $AS_NOBODY postgres -D "$HOME/data" -p "$SERVER_PORT" -h '*' -k /run/postgresql,/tmp
