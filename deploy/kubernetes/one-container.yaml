# An app whose collector runs beside it, as the image's own command has it.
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
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      volumes:
        # It lasts for as long as the pod.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 128Mi}
      containers:
        - name: shop
          image: shop:1
          ports: [{name: http, containerPort: 8000}, {name: metrics, containerPort: 8719}]
          readinessProbe: {tcpSocket: {port: http}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports: [{name: http, port: 80, targetPort: http}]
