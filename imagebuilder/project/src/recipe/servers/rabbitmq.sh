#!/bin/sh
# Debian's own wrapper, in /usr/sbin, would change the user and the folders.
PATH=/opt/tools/rabbitmq/bin:/usr/lib/rabbitmq/bin:$PATH
# A VM's host name changes with each restore, and a node's files are kept under its name.
export RABBITMQ_NODENAME="rabbit$SERVER_PORT@localhost" RABBITMQ_NODE_PORT="$SERVER_PORT"
export RABBITMQ_DEFAULT_USER="$SERVER_USER" RABBITMQ_DEFAULT_PASS="$SERVER_PASSWORD"
export RABBITMQ_DEFAULT_VHOST="$SERVER_DATABASE"
export RABBITMQ_MNESIA_BASE="$HOME/data" RABBITMQ_LOG_BASE="$HOME/log" RABBITMQ_LOGS=-
export RABBITMQ_ENABLED_PLUGINS_FILE="$HOME/plugins"
# Erlang's schedulers would otherwise spin while they wait.
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+sbwt none +sbwtdcpu none +sbwtdio none'
exec $AS_NOBODY rabbitmq-server
