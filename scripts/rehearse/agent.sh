#!/bin/sh
# In the guest: runs each line from the second serial port, and answers with its output and "@@ STATUS".
exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
echo "@@ 0"
while read -r line; do
    (eval "$line") </dev/null
    printf '\n@@ %s\n' "$?"
done
