# What `cargo xtask run` starts. It sets the DEMO_* ports, to free ones if these are taken.
listener:
  bind: 127.0.0.1
  port: ${DEMO_PORT:-8080}
admin:
  bind: 127.0.0.1
  port: ${DEMO_ADMIN_PORT:-9090}
  username: admin
  password: demo
timeouts:
  shutdown_timeout_seconds: 2
logging:
  format: text
