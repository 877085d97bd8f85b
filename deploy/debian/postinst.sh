#!/bin/sh
# Makes the service's user, folder and key. The service is not started: it has no address to serve on yet.
set -eu

[ "$1" = configure ] || exit 0
getent passwd tickmesh >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/tickmesh --no-create-home --shell /usr/sbin/nologin tickmesh
[ -d /var/lib/tickmesh ] || install -d -o tickmesh -g tickmesh /var/lib/tickmesh
if [ ! -e /etc/tickmesh/key ]; then
    tickmesh keygen --key-file /etc/tickmesh/key
    chgrp tickmesh /etc/tickmesh/key
    chmod 640 /etc/tickmesh/key
fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
