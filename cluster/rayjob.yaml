# A KubeRay job with its own autoscaling cluster. It needs KubeRay 1.6, YOUR_IMAGE (built from the
# Dockerfile here), YOUR_BUCKET, and a secret named s3 that holds the AWS_* variables.
#   kubectl apply --filename cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raytransfer
spec:
  entrypoint: python -m raytransfer run tune_configs/smoke.yaml --out s3://YOUR_BUCKET/smoke
  # If the head is lost, the same command runs on a new cluster, and resumes.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: YOUR_IMAGE
              envFrom: [{secretRef: {name: s3}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: YOUR_IMAGE
                envFrom: [{secretRef: {name: s3}}]
                resources: {limits: {cpu: "8", memory: 16Gi}}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: YOUR_IMAGE
                envFrom: [{secretRef: {name: s3}}]
                resources: {limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}}
