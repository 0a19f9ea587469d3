#!/bin/sh
# Creates the database in a new FoundationDB cluster, and leaves one that exists alone.
set -u
file=$(mktemp)
echo "$FDB_CLUSTER_FILE_CONTENTS" >"$file"
answer=$(fdbcli -C "$file" --timeout 60 --exec 'configure new single ssd' 2>&1)
rm -f "$file"
echo "$answer"
case $answer in
*"Database created"* | *"Database already exists"*) exit 0 ;;
*) exit 1 ;;
esac
