# In front of the Service `shop`. A tenth of one test tenant's requests are slow.
routes:
  - { name: shop, match: { path: /* }, policy: slow-tenant }

policies:
  - name: slow-tenant
    nodes:
      - { id: listener, type: listener }
      - id: fault
        type: fault-injection
        config:
          delay:
            duration: 500ms
            percentage: 10
            max_active: 100
            vars: [[http_x_tenant, "==", drill]]
          mark: true
      - id: origin
        type: upstream
        config:
          targets: [{ host: shop, port: 80 }]
          pass_host: true
      - id: bad-gateway
        type: error-handler
        config:
          status_code: 502
          body_template: '{"error": "{{error.code}}"}'
      - { id: client, type: client }
    edges:
      - { from: listener.out, to: fault.in }
      - { from: fault.success, to: origin.in }
      - { from: origin.success, to: client.in }
      - { from: origin.error, to: bad-gateway.in }
      - { from: bad-gateway.success, to: client.in }
