apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: gateway }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gateway }
    spec:
      automountServiceAccountToken: false
      # The pause below, the drain's 30 seconds, and a margin.
      terminationGracePeriodSeconds: 45
      containers:
        - name: gateway
          image: gateway
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          envFrom:
            - secretRef: { name: gateway-admin }
          volumeMounts:
            # Not by subPath, which never sees a change.
            - { name: config, mountPath: /config, readOnly: true }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          lifecycle:
            # SIGTERM closes the port at once, so first let the Service drop this pod.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 256Mi }
          # For eBPF, put `runAsUser: 0` in place of runAsNonRoot, and `add: [BPF]` beside drop.
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: gateway-system }
              - configMap: { name: gateway-routes }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app.kubernetes.io/name: gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: gateway }
