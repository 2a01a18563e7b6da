apiVersion: 1
providers:
  - {name: streamsv, type: file, options: {path: /etc/dashboards}}
