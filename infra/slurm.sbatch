#!/usr/bin/env bash
#SBATCH --job-name=knuckleflow
#SBATCH --ntasks=4
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#
# Runs a study inside one allocation, with a Dask worker in each of its tasks:
#
#     sbatch infra/slurm.sbatch STUDY STORE [options of knuckleflow run]
#
# Submit it with knuckleflow's environment active, from a folder that every node shares. Without PREFECT_API_URL it
# starts a Prefect server with a random password, whose history `knuckleflow ui --store STORE` shows afterwards.
set -euo pipefail
study=${1:?give the study file} store=${2:?give the store}
shift 2
knuckleflow plan "$study" --store "$store"  # Bad input ends here, and the store is created.

export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
export PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false
secrets=$(mktemp --directory "$PWD/.knuckleflow-XXXXXX")
trap 'jobs -p | xargs --no-run-if-empty kill; rm -r "$secrets"' EXIT

# wait_for COMMAND...: for up to five minutes.
wait_for() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 1
    done
    echo "Gave up waiting for: $*" >&2
    return 1
}

if [ -z "${PREFECT_API_URL:-}" ]; then
    port=$((20000 + SLURM_JOB_ID % 10000))
    PREFECT_API_AUTH_STRING="job:$(openssl rand -hex 24)"
    export PREFECT_API_AUTH_STRING PREFECT_API_URL="http://$SLURMD_NODENAME:$port/api"
    PREFECT_HOME="$store/prefect" PREFECT_SERVER_API_AUTH_STRING=$PREFECT_API_AUTH_STRING \
        prefect server start --host "$SLURMD_NODENAME" --port "$port" >/dev/null &
    wait_for curl --silent --fail --output /dev/null --noproxy '*' "$PREFECT_API_URL/health"
fi

bash "$(python -c 'import knuckleflow.infra as infra; print(infra.__path__[0])')/certificates.sh" "$secrets/tls"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$secrets/tls/ca.pem"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$secrets/tls/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$secrets/tls/key.pem"
done
export DASK_LOGGING__DISTRIBUTED=warning
quiet=(--no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file "$secrets/scheduler.json")
dask scheduler --protocol tls --host "$SLURMD_NODENAME" --port 0 "${quiet[@]}" &
wait_for test -s "$secrets/scheduler.json"

# The second thread takes the stages that need no GPU. Each task reads its own node's name.
# shellcheck disable=SC2016
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    bash -c 'exec dask worker --host "$SLURMD_NODENAME" "$@"' worker \
    --protocol tls --nthreads 2 --resources GPU=1 --memory-limit 0 "${quiet[@]}" &

address=$(python -c 'import json, sys; print(json.load(sys.stdin)["address"])' <"$secrets/scheduler.json")
knuckleflow run "$study" --store "$store" --cluster "$address" "$@"
