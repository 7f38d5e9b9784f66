#!/usr/bin/env bash
# Writes ca.pem, cert.pem and key.pem for one Dask cluster into a new folder. Whoever has them can use the cluster.
set -euo pipefail
folder=${1:?usage: certificates.sh NEW_FOLDER}
umask 077
mkdir "$folder"
cd "$folder"
new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650)
"${new[@]}" -subj /CN=knuckleflow-ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
"${new[@]}" -subj /CN=knuckleflow -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem
rm ca.key
