# kubectl apply -f scripts/cluster/rayjob.yaml
# Needs KubeRay 1.6 or later, the Dockerfile's image, and a PersistentVolumeClaim named sweeps.
# Only the head mounts the claim; with out=s3://… it needs none.
# Applying a finished job starts nothing. To resume the sweep: kubectl replace --force -f scripts/cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweeper-heads
spec:
  entrypoint: >-
    python -m sweeper.launch ablation=heads preset=paper out=/sweeps
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head runs the driver and no trials
      template:
        spec:
          containers:
            - name: head
              image: sweeper:0.1.0
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: sweeps, mountPath: /sweeps}
          volumes:
            - name: sweeps
              persistentVolumeClaim: {claimName: sweeps}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: sweeper:0.1.0
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
