#!/bin/sh
if [ -d /opt/tools/mysql ]; then
    server='/opt/tools/mysql/bin/mysqld --no-defaults --mysqlx=OFF --skip-log-bin'
    initialize="$server --initialize-insecure"
else
    server='mariadbd --no-defaults --character-set-server=utf8mb4'
    initialize='mariadb-install-db --no-defaults --auth-root-authentication-method=normal --skip-test-db'
fi
unset MYSQL_HOST MYSQL_TCP_PORT MYSQL_PWD
install -d -m 1777 /run/mysqld
if [ ! -d "$HOME/data" ]; then
    rm -rf "$HOME/new"
    # shellcheck disable=SC2086 # It holds a program and its options.
    $AS_NOBODY $initialize --datadir="$HOME/new"
    mv "$HOME/new" "$HOME/data"
fi
printf '%s\n' "$SERVER_SQL" >"$HOME/start.sql"
socket=/run/mysqld/mysqld.sock
[ "$SERVER_PORT" = 3306 ] || socket=/run/mysqld/$SERVER_PORT.sock
# shellcheck disable=SC2086
exec $AS_NOBODY $server --datadir="$HOME/data" --port="$SERVER_PORT" --socket="$socket" --init-file="$HOME/start.sql"
