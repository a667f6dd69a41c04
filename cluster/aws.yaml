# Ray's cluster launcher on AWS: a small head, and spot CPU and GPU workers that scale from none.
# Fill in:
#   YOUR_IMAGE           built from the Dockerfile here
#   YOUR_AMI             the newest "Deep Learning Base OSS Nvidia Driver GPU AMI" for Ubuntu in the
#                        region. Ray's default is Ubuntu 18.04, too old for our CUDA.
#   YOUR_WORKER_PROFILE  an instance profile that may read and write your bucket
#   YOUR_HEAD_PROFILE    the same, with AmazonEC2FullAccess and iam:PassRole on the workers' role.
#                        Ray's default lacks iam:PassRole, and could not start these workers.
# Then:
#   ray get-auth-token --generate
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml &
#   RAY_AUTH_MODE=token ray job submit --working-dir . -- \
#       python -m raytransfer run tune_configs/smoke.yaml --out s3://BUCKET/smoke
cluster_name: raytransfer
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_IMAGE
  container_name: raytransfer
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_USAGE_STATS_ENABLED=0

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    # Its CPUs are left to the driver, which runs Tune and a single DQN's learner.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &ami YOUR_AMI
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 16}
    node_config:
      InstanceType: m7a.4xlarge
      ImageId: *ami
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: &worker {Name: YOUR_WORKER_PROFILE}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    docker:
      # Ray only picks NVIDIA's runtime, which shows a container no GPU unless asked.
      worker_run_options: [--gpus all]
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *ami
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: *worker
      BlockDeviceMappings: *disk

# The image has everything.
setup_commands: []
head_setup_commands: []
