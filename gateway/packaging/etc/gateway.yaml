# Reloaded when it changes. All traffic goes to the origin untouched, except a request from this
# machine that asks for a fault:
#
#   curl -i -H 'x-drill: abort' http://localhost:8080/
routes:
  - { name: all, match: { path: /* }, policy: drill }

policies:
  - name: drill
    nodes:
      - { id: listener, type: listener }
      - id: fault
        type: fault-injection
        config:
          abort:
            http_status: 503
            vars:
              - [http_x_drill, "==", abort]
              - [remote_addr, ipmatch, [127.0.0.0/8, "::1"]]
          mark: true
      - id: origin
        type: upstream
        config:
          targets: [{ host: localhost, port: 3000 }]
      - id: bad-gateway
        type: error-handler
        config:
          status_code: 502
          body_template: '{"error": "{{error.code}}"}'
      - { id: client, type: client }
    edges:
      - { from: listener.out, to: fault.in }
      - { from: fault.success, to: origin.in }
      - { from: fault.error, to: client.in }
      - { from: origin.success, to: client.in }
      - { from: origin.error, to: bad-gateway.in }
      - { from: bad-gateway.success, to: client.in }
