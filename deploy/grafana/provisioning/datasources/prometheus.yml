apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 5s # the scrape interval, from which Grafana derives $__rate_interval
      exemplarTraceIdDestinations:
        - {name: trace_id, datasourceUid: jaeger}

  - name: Jaeger
    uid: jaeger
    type: jaeger
    access: proxy
    url: http://jaeger:16686
