# TLS in front, and a gRPC server in the clear behind. Every Reserve call from acme fails.
routes:
  - { name: stock, match: { path: /shop.Stock/* }, policy: grpc }

policies:
  - name: grpc
    nodes:
      - { id: listener, type: listener }
      - id: fault
        type: fault-injection
        config:
          abort:
            grpc_status: UNAVAILABLE
            body: injected for $uri
            vars:
              - [uri, "==", /shop.Stock/Reserve]
              - [http_x_tenant, "==", acme]
      - id: origin
        type: upstream
        config:
          targets:
            - host: localhost
              port: ${ORIGIN_PORT:-50051}
          protocol: http2
      - { id: client, type: client }
    edges:
      - { from: listener.out, to: fault.in }
      - { from: fault.success, to: origin.in }
      - { from: fault.error, to: client.in }
      - { from: origin.success, to: client.in }
