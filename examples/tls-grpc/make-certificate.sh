#!/bin/sh
# Writes a self-signed localhost.crt and its localhost.key into the current directory.
exec openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
  -subj /CN=localhost -addext subjectAltName=DNS:localhost \
  -keyout localhost.key -out localhost.crt
