# make-certificate.sh writes the two files, into the directory that it is run from.
listener:
  bind: 127.0.0.1
  port: ${PORT:-8443}
tls:
  cert_path: localhost.crt
  key_path: localhost.key
