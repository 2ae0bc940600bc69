# Names are stored in users' objects and CRDs: never change or reuse one.
conversions:
  - crd: flinkdeployments.flink.apache.org
    name: apache-1-0
    from: v1alpha1
    to: v1beta1
    steps:
      - extend:
          path: .spec
          oldFields: &spec [image, imagePullPolicy, serviceAccount, flinkVersion, ingress, flinkConfiguration, podTemplate,
                            jobManager, taskManager, job, restartNonce, logConfiguration]
      - extend:
          path: .spec.job
          oldFields: &job [jarURI, parallelism, entryClass, args, state, savepointTriggerNonce, initialSavepointPath, upgradeMode]
      - extend: {path: .spec.ingress, oldFields: &ingress [template, className, annotations]}
      - extend: {path: .spec.jobManager, oldFields: &manager [resource, replicas, podTemplate]}
      - extend: {path: .spec.jobManager.resource, oldFields: &resource [cpu, memory]}
      - extend: {path: .spec.taskManager, oldFields: &workers [resource, podTemplate]}
      - extend: {path: .spec.taskManager.resource, oldFields: *resource}
      # In v1alpha1 the record has the spec's schema.
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec, oldFields: *spec}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.job, oldFields: *job}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.ingress, oldFields: *ingress}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.jobManager, oldFields: *manager}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.jobManager.resource, oldFields: *resource}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.taskManager, oldFields: *workers}
      - extend: {path: .status.reconciliationStatus.lastReconciledSpec.taskManager.resource, oldFields: *resource}
      - extend: {path: .status, oldFields: [jobStatus, jobManagerDeploymentStatus, reconciliationStatus]}
      - extend: {path: .status.reconciliationStatus, oldFields: [success, error, lastReconciledSpec]}
      - extend: {path: .status.jobStatus, oldFields: [jobName, jobId, state, startTime, updateTime, savepointInfo]}
      - extend: {path: .status.jobStatus.savepointInfo, oldFields: [lastSavepoint, triggerId, triggerTimestamp]}
      - extend: {path: .status.jobStatus.savepointInfo.lastSavepoint, oldFields: [timeStamp, location]}
      - move: {from: .status.reconciliationStatus.error, to: .status.error}
      - builtin: apacheFirstStatus

  - &record
    crd: flinkdeployments.flink.apache.org
    name: apache-1-1
    from: v1beta1
    to: v1beta1
    marker: .status.jobStatus.savepointInfo.lastPeriodicSavepointTimestamp
    forOperator: true
    steps:
      - builtin: apacheRecordMetadata
  - &generation
    crd: flinkdeployments.flink.apache.org
    name: apache-1-8
    from: v1beta1
    to: v1beta1
    steps:
      - set: {path: .status.observedGeneration}
  - &savepoint
    crd: flinkdeployments.flink.apache.org
    name: apache-1-10
    from: v1beta1
    to: v1beta1
    steps:
      - set: {path: .status.jobStatus.upgradeSavepointPath}
      - builtin: apacheUpgradeSavepoint
  - &nesting
    crd: flinkdeployments.flink.apache.org
    name: apache-1-13
    from: v1beta1
    to: v1beta1
    steps:
      - allowNested: {path: .spec.flinkConfiguration}
      - builtin: apacheRecordNesting
  - crd: flinkdeployments.flink.apache.org
    name: apache-1-15
    from: v1beta1
    to: v1beta1
    steps:
      - set: {path: .status.conditions}

  - {<<: *record, crd: flinksessionjobs.flink.apache.org}
  - {<<: *generation, crd: flinksessionjobs.flink.apache.org}
  - {<<: *savepoint, crd: flinksessionjobs.flink.apache.org}
  - {<<: *nesting, crd: flinksessionjobs.flink.apache.org}
