# An image built from twinrun's Dockerfile. There is no public one.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The name of a Secret with TWINRUN_API_TOKEN and TWINRUN_DATABASE_URL. Each of its keys becomes a variable.
secret: twinrun

# The keys of twinrun.toml.
settings:
  runtime: kubernetes
  allowed_roots: [/models]
  runtimes:
    kubernetes:
      volume: twinrun

# A pod, with `metadata` and `spec`, that arms are merged into.
podTemplate: {}

# The artifacts, which the API and every worker share. Give `claim` to use one that exists.
home:
  claim: ""
  size: 50Gi
  storageClassName: ""
  accessModes: [ReadWriteMany]

api:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 512Mi}

worker:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 1Gi}

service:
  type: ClusterIP
  port: 8642

nodeSelector: {}
tolerations: []
