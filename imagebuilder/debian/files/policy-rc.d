#!/bin/sh
# Installing a package starts no service. The recipe says which ones run.
exit 101
