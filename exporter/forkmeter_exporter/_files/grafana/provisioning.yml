# Install as /etc/grafana/provisioning/dashboards/forkmeter.yml, with forkmeter.json in the path below.
apiVersion: 1
providers:
  - name: forkmeter
    type: file
    options:
      path: /var/lib/grafana/dashboards/forkmeter
