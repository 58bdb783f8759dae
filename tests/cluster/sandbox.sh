#!/bin/sh
# Runs a command inside fresh network, mount and pid namespaces (see `make test-cluster`).
# The only network is a bridge that the tests' own nodes hang on; nothing leads out.
set -eu
mount -t tmpfs tmpfs /run
ip link set lo up
# Without an address of its own, a bridge borrows a port's, and changes it as ports come and go.
ip link add cluster address 02:00:00:00:00:01 type bridge
ip address add 10.77.0.1/24 dev cluster
ip link set cluster up

printf '127.0.0.1 localhost\n10.77.0.1 %s\n' "$(hostname)" >/run/hosts
echo 'nameserver 127.0.0.1' >/run/resolv.conf
mount --bind /run/hosts /etc/hosts
mount --bind /run/resolv.conf /etc/resolv.conf

export CRAWLER_SANDBOX=1 RAY_USAGE_STATS_ENABLED=0 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=test-key-id AWS_SECRET_ACCESS_KEY=test-secret-key AWS_REGION=us-east-1
"$@"
