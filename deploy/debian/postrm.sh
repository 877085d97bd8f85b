#!/bin/sh
# A purge removes the key and the links of enabled units. Saved worlds in /var/lib/tickmesh stay.
set -eu

if [ "$1" = purge ]; then
    rm -f /etc/tickmesh/key /etc/systemd/system/multi-user.target.wants/tickmesh.service \
        /etc/systemd/system/tickmesh.service.requires/tickmesh-nic@*.service
fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
