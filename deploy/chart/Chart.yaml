apiVersion: v2
name: berth
description: A Kubernetes scheduler with gangs and quota queues
version: 0.1.0
appVersion: 0.1.0
