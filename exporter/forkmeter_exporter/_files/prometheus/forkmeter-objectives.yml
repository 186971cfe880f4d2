# Your objectives. This is the only file to edit; forkmeter-burn.yml alerts on them, for each app.
groups:
  - name: forkmeter-objectives
    rules:
      # This share of requests should neither fail nor be abandoned.
      - record: forkmeter:objective:share
        labels: {objective: availability}
        expr: vector(0.999)

      # This share of finished requests should take no longer...
      - record: forkmeter:objective:share
        labels: {objective: latency}
        expr: vector(0.99)

      # ...than so many seconds. Without native histograms, it must be a bound of the app's `buckets`.
      - record: forkmeter:objective:seconds
        expr: vector(0.5)

      # To exempt an endpoint from an objective, such as a stream, add a rule like this. Without `resource`, it
      # exempts the whole app.
      # - record: forkmeter:objective:exempt
      #   labels: {objective: latency, application: shop, resource: /export}
      #   expr: vector(1)
