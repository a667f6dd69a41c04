# ray job submit --working-dir . --runtime-env cluster/runtime_env.yaml -- \
#     python -m raytransfer run CONFIG --out /a/folder/on/the/head
# The nodes need raytransfer's dependencies installed; the code and bundled sources are uploaded.
excludes: [/.venv/, /runs/, /docs/, /notebooks/, /tests/]
