apiVersion: v2
name: tripcast
description: Tripcast's workers and nightly retrain. Kafka and the object store are external.
version: 0.1.0
appVersion: "0.1.0"
# The first release in which a Job's podFailurePolicy is stable.
kubeVersion: ">=1.31.0-0"
