#!/usr/bin/env bash
# Runs one study on a TPU VM, or on every worker of a pod. Its arguments go to `ssluq study`:
#
#   gcloud compute tpus tpu-vm ssh NAME --worker=all \
#     --command='ssluq/launch/tpu_worker.sh --workdir=runs/study'
#
# Each worker needs a clone. The same command resumes. PYTHON chooses the interpreter, and
# SSLUQ_VENV the place of the virtual environment.
set -euo pipefail

clone=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python$(<"$clone/.python-version")}
venv=${SSLUQ_VENV:-$clone/.venv}

if [[ ! -e $venv/.installed ]]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
    echo "tpu_worker: needs Python 3.13 or 3.14; name one in PYTHON" >&2
    exit 2
  fi
  "$python" -m venv "$venv"
  # Editable, so that an updated clone needs no new installation.
  "$venv/bin/pip" install --quiet --editable "$clone" "jax[tpu]"
  touch "$venv/.installed"
fi

# Named, a TPU that fails to start is an error. Otherwise JAX would fall back to the CPU.
export JAX_PLATFORMS=${JAX_PLATFORMS:-tpu,cpu}
exec "$venv/bin/python" -m ssluq study --coordinator=auto "$@"
