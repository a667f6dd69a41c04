# For a cluster whose nodes have Ray and nothing else. Each node installs these once.
#   ray job submit --working-dir . --runtime-env cluster/runtime_env.yaml -- \
#       python -m raytransfer run CONFIG --out s3://BUCKET/RUN
# A job does not see the variables of your shell: give it any that it needs under env_vars.
pip:
  packages:
    - --constraint ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/constraints.txt
    - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
config:
  # torch is large.
  setup_timeout_seconds: 1800
