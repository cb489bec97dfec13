# A shop behind the gateway. The cookbook, the admin API's page and the drill all use it.
routes:
  - { name: search, match: { path: /search }, policy: slow-search }
  - { name: stock, match: { path: /stock/* }, policy: on-request }
  - { name: checkout, match: { path: /checkout, methods: [POST] }, policy: plain }
  - { name: rest, match: { path: /* }, policy: plain }

policies:
  - name: plain
    nodes:
      - &listener { id: listener, type: listener }
      - &origin
        id: origin
        type: upstream
        config:
          targets:
            - host: localhost
              port: ${ORIGIN_PORT:-3000}
          timeout_ms: 10000
      - &bad-gateway
        id: bad-gateway
        type: error-handler
        config:
          status_code: 502
          body_template: '{"error": "{{error.code}}"}'
      - &client { id: client, type: client }
    edges:
      - { from: listener.out, to: origin.in }
      - { from: origin.success, to: client.in }
      - { from: origin.error, to: bad-gateway.in }
      - { from: bad-gateway.success, to: client.in }

  - name: slow-search
    nodes:
      - *listener
      - id: fault
        type: fault-injection
        config:
          delay:
            p50: 50ms
            p99: 500ms
            max: 2s
            vars: [[http_x_tenant, "==", acme]]
          mark: true
      - *origin
      - *bad-gateway
      - *client
    edges: &through-fault
      - { from: listener.out, to: fault.in }
      - { from: fault.success, to: origin.in }
      - { from: fault.error, to: client.in }
      - { from: origin.success, to: client.in }
      - { from: origin.error, to: bad-gateway.in }
      - { from: bad-gateway.success, to: client.in }

  - name: on-request
    nodes:
      - *listener
      - id: fault
        type: fault-injection
        config:
          from_headers:
            max_delay: 5s
            vars: [[remote_addr, ipmatch, [127.0.0.0/8, 10.0.0.0/8]]]
      - *origin
      - *bad-gateway
      - *client
    edges: *through-fault
