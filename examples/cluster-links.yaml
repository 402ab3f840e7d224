# Shapes one interface and serves no model. Name your own interface; shaping it needs CAP_NET_ADMIN.
apiVersion: setpoint/v1
kind: Cluster
spec:
  workers: []
  links:
    - {name: kv, interface: eth1, capacity: 1Gbit/s}
