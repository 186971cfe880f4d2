# An app with a collector in a container of its own, which goes on serving while the app is down.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      # Scrape each pod. Through a Service, each scrape would get another pod's totals.
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8719"}
    spec:
      shareProcessNamespace: true  # optional: only the worker_ metrics need it
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      volumes:
        # It lasts for as long as the pod.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 128Mi}
      containers:
        - name: shop
          image: shop:1
          command: [forkmeter, run, --app, shop, --, gunicorn, --workers, "4", --bind, "0.0.0.0:8000", "shop:app"]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
        - name: collector
          image: shop:1
          command: [forkmeter, collect, --listen, "0.0.0.0:8719"]
          ports: [{name: metrics, containerPort: 8719}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports: [{name: http, port: 80, targetPort: http}]
