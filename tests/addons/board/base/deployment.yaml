apiVersion: apps/v1
kind: Deployment
metadata: {name: board}
spec:
  selector:
    matchLabels: {app: board}
  template:
    metadata:
      labels: {app: board}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: board
          command: [busybox, sh, -c, "@COMMAND@"]
          envFrom: [{configMapRef: {name: board}}]
