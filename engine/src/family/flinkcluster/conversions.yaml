# Names are stored in users' objects and CRDs: never change or reuse one.
conversions:
  - crd: flinkclusters.flinkoperator.k8s.io
    name: gcp-v1beta1
    from: v1alpha1
    to: v1beta1
    steps: []
  - crd: flinkclusters.flinkoperator.k8s.io
    name: gcp-v1beta1-9
    from: v1beta1
    to: v1beta1
    steps:
      - move: {from: .status.components.jobManagerDeployment, to: .status.components.jobManagerStatefulSet}
      - move: {from: .status.components.taskManagerDeployment, to: .status.components.taskManagerStatefulSet}
  - crd: flinkclusters.flinkoperator.k8s.io
    name: spotify-0-0-8
    from: v1beta1
    to: v1beta1
    steps:
      - set: {path: .spec.flinkVersion}
      - builtin: flinkClusterOffHeap
  - crd: flinkclusters.flinkoperator.k8s.io
    name: spotify-0-2-0
    from: v1beta1
    to: v1beta1
    marker: .status.revision
    steps:
      - move: {from: .spec.job.takeSavepointOnUpgrade, to: .spec.job.takeSavepointOnUpdate}
      - move: {from: .status.currentRevision, to: .status.revision.currentRevision}
      - move: {from: .status.nextRevision, to: .status.revision.nextRevision}
      - move: {from: .status.collisionCount, to: .status.revision.collisionCount}
      - move: {from: .status.components.job.lastSavepointTime, to: .status.components.job.savepointTime}
      - drop: {path: .status.components.job.lastSavepointTriggerID}
      - drop: {path: .status.components.job.lastSavepointTriggerTime}
      - set: {path: .status.components.job.finalSavepoint}
      - set: {path: .status.components.job.deployTime}
      - set: {path: .status.components.job.startTime}
      - mapValues: {path: .status.control.state, values: {Progressing: InProgress}}
      - mapValues: {path: .status.components.job.state, values: {Suspended: Cancelled}, oneWay: true}
  - crd: flinkclusters.flinkoperator.k8s.io
    name: spotify-0-4-2
    from: v1beta1
    to: v1beta1
    steps:
      - move: {from: .status.components.jobManagerStatefulSet, to: .status.components.jobManager}
      - move: {from: .status.components.taskManagerStatefulSet, to: .status.components.taskManager}
      # Required, and counted anew by the operator on its first pass.
      - set: {path: .status.components.jobManager.replicas, default: 0}
      - set: {path: .status.components.jobManager.ready, default: 0/0}
      - set: {path: .status.components.jobManager.readyReplicas}
      - set: {path: .status.components.taskManager.replicas, default: 0}
      - set: {path: .status.components.taskManager.ready, default: 0/0}
      - set: {path: .status.components.taskManager.selector, default: ""}
      - set: {path: .status.components.taskManager.readyReplicas}
      - set: {path: .status.components.job.submitterExitCode}
      - set: {path: .spec.taskManager.deploymentType}
  - crd: flinkclusters.flinkoperator.k8s.io
    name: spotify-0-6-0
    from: v1beta1
    to: v1beta1
    steps:
      - set: {path: .spec.job.savepointFormatType}
      - set: {path: .status.savepoint.formatType}
