#!/bin/sh
# Removal stops the server and gives its NICs back. An upgrade leaves it running, with its players.
set -eu

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl stop tickmesh.service 'tickmesh-nic@*.service' || true
fi
