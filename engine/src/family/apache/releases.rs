//! The releases of the Apache operator: how to tell them apart, and what changes between them.

use std::net::IpAddr;

use super::{BLUE_GREEN, DEPLOYMENT, SESSION_JOB, SNAPSHOTS, convert, keys};
use crate::family::Release::{self, Numbered};
use crate::family::hazard::{Hazard, NeededKind, When};
use crate::family::rbac::Right;
use crate::family::settings::CHECKPOINT_DIR;
use crate::family::table::{KindRow, Mark, ParentKind, Table};
use crate::family::{Span, View};
use crate::object::Object;
use crate::report::rules::{error, warning};

const GROUP: &str = "flink.apache.org";

const fn one(minor: u16) -> Release {
    Numbered(1, minor, 0)
}

pub(super) static TABLE: Table = Table {
    name: "Apache",
    version: "v1beta1",
    job_kinds: &[
        KindRow {
            name: DEPLOYMENT,
            plural: "flinkdeployments",
            short: "flinkdep",
            runs_in: None,
        },
        KindRow {
            name: SESSION_JOB,
            plural: "flinksessionjobs",
            short: "sessionjob",
            runs_in: Some(DEPLOYMENT),
        },
    ],
    parent_kind: Some(ParentKind {
        name: BLUE_GREEN,
        plural: "flinkbluegreendeployments",
        spec: &["spec", "template", "spec"],
        child_label: "flink/blue-green-deployment-type",
    }),
    snapshot_plurals: &[SNAPSHOTS],
    configuration_field: "flinkConfiguration",
    settings: &keys::ALL,
    format_keys: &keys::SAVEPOINT_FORMAT,
    has_defaults: true,
    // The operator edits such an object every minute, to see that it is alive.
    canary_label: Some("flink.apache.org/canary"),
    control_annotation: None,
    stops_through_flink: false,
    may_lack_flink_version: false,
    restores: Span::ANY,
    conversions: include_str!("conversions.yaml"),
    builtins: convert::STEPS,
    title: "Apache operator",
    group: GROUP,
    newest: one(15),
    repositories: &["apache/flink-kubernetes-operator"],
    has_number: |release| {
        matches!(
            release,
            Numbered(0, 1, 0) | Numbered(1, _, 0) | Numbered(1, 0 | 3 | 6 | 12, 1)
        )
    },
    marks: &[
        (Numbered(0, 1, 0), Mark::Version("v1alpha1")),
        (one(0), Mark::Version("v1beta1")),
        (one(1), Mark::Field(".spec.taskManager.replicas")),
        (one(2), Mark::Field(".spec.mode")),
        (
            one(3),
            Mark::Field(".status.jobStatus.savepointInfo.formatType"),
        ),
        (one(4), Mark::Entry(".spec.flinkVersion", "v1_17")),
        (
            one(5),
            Mark::Field(".spec.jobManager.resource.ephemeralStorage"),
        ),
        (one(6), Mark::Entry(".spec.flinkVersion", "v1_18")),
        (one(7), Mark::Entry(".spec.flinkVersion", "v1_19")),
        (one(8), Mark::Field(".spec.job.savepointRedeployNonce")),
        (one(10), Mark::Entry(".spec.flinkVersion", "v1_20")),
        (one(11), Mark::Entry(".spec.flinkVersion", "v2_0")),
        (one(13), Mark::Entry(".spec.flinkVersion", "v2_1")),
        (one(14), Mark::Kind("FlinkBlueGreenDeployment")),
        (one(15), Mark::Field(".status.conditions")),
    ],
    kinds: &[
        NeededKind {
            since: one(0),
            kind: "FlinkSessionJob",
            rule: error("crd-missing", ADD_CRDS),
            otherwise: "won't start",
        },
        NeededKind {
            since: one(10),
            kind: "FlinkStateSnapshot",
            rule: warning("crd-missing", ADD_CRDS),
            otherwise: "will run with snapshots turned off",
        },
        NeededKind {
            since: one(14),
            kind: "FlinkBlueGreenDeployment",
            rule: error("crd-missing", ADD_CRDS),
            otherwise: "won't start",
        },
    ],
    rights: &[
        Right::manage(one(0), GROUP, "flinkdeployments"),
        Right::manage(one(0), GROUP, "flinksessionjobs"),
        Right::manage(one(3), "coordination.k8s.io", "leases")
            .verbs(&["get", "create", "update"])
            .only_for("leader election"),
        Right::manage(one(6), "apps", "deployments/scale")
            .verbs(&["get", "update"])
            .only_for("scaling in standalone mode"),
        Right::manage(one(10), GROUP, "flinkstatesnapshots"),
        Right::manage(one(14), GROUP, "flinkbluegreendeployments"),
    ],
    hazards: HAZARDS,
};

const ADD_CRDS: &str = "Add the new release's CRDs to the target.";

const HAZARDS: &[Hazard] = &[
    Hazard::new(
        warning("not-adopted", "Nothing: the upgrade stops the job with a savepoint and restores it."),
        When::reaching(one(0)),
        "no 1.x release supports a job that 0.1.0 started",
        |job| job.reconciled().exists,
    )
    .restarting(),
    Hazard::new(
        warning("not-adopted-back", "Nothing: the upgrade stops the job with a savepoint and restores it."),
        When::Leaving(one(0)),
        "0.1.0 is not known to adopt a job that a 1.x release started",
        |job| job.reconciled().exists,
    )
    .restarting(),
    Hazard::new(
        error("replicas-required", "Set spec.jobManager.replicas."),
        When::Leaving(one(0)),
        "0.1.0 refuses a FlinkDeployment whose jobManager has no replicas",
        |job| job.object["spec"]["jobManager"].as_object().is_some_and(|it| !it.contains_key("replicas")),
    ),
    Hazard::new(
        error("service-account-required", "Set spec.serviceAccount."),
        When::reaching(one(0)),
        "from 1.0 the operator refuses a FlinkDeployment without spec.serviceAccount",
        |job| is_deployment(job) && job.object.text(&["spec", "serviceAccount"]).is_empty(),
    ),
    Hazard::new(
        error("checkpoint-dir-required", "Set state.checkpoints.dir in spec.flinkConfiguration."),
        When::reaching(one(0)),
        "from 1.0 the operator refuses a stateful job without a checkpoint directory",
        |job| is_deployment(job) && job.is_stateful() && job.stated(&CHECKPOINT_DIR).is_none(),
    )
    .unless_set(&["state.checkpoints.dir"]),
    Hazard::general(
        warning("operator-keys-renamed", "Rename them in your configuration of the operator."),
        When::reaching(one(0)),
        "from 1.0 the operator's keys start with kubernetes.operator., no longer with operator.",
    ),
    Hazard::new(
        error("name-refused", "Move the job to a shorter name, from a savepoint, before you upgrade."),
        When::reaching(one(1)),
        "from 1.1 the operator refuses a name that is over 45 characters, has a dot or starts with a digit",
        |job| {
            let name = job.object.name();
            is_deployment(job) && (name.len() > 45 || name.contains('.') || name.starts_with(|it: char| it.is_ascii_digit()))
        },
    ),
    Hazard::new(
        warning("flat-reconciled-spec", "Upgrade the CRDs together with the operator, so that the record is converted."),
        When::reaching(one(2)),
        "1.0 recorded the last reconciled spec without metadata, on which later releases may fail",
        |job| job.reconciled().exists && job.reconciled().metadata.is_null(),
    ),
    Hazard::new(
        warning("memory-undefined", "Set resource.memory of jobManager and taskManager."),
        When::reaching(one(2)),
        "from 1.2 the chart sets no default memory, and from 1.4 the operator refuses a job without any",
        |job| {
            let is_unset = |part: &str, prefix: &str| {
                let keys = ["process.size", "flink.size", "heap.size", "task.heap.size"].map(|key| format!("{prefix}.memory.{key}"));
                job.object.at(&["spec", part, "resource", "memory"]).is_null() && keys.iter().all(|key| job.config(&[key]).is_none())
            };
            is_deployment(job) && (is_unset("jobManager", "jobmanager") || is_unset("taskManager", "taskmanager"))
        },
    ),
    Hazard::new(
        warning("default-parallelism", "Set job.parallelism and taskmanager.numberOfTaskSlots explicitly."),
        When::reaching(one(3)),
        "from 1.3 the default parallelism and task slots are 1, no longer 2, from the job's next restart",
        |job| {
            let has_no_parallelism = job.job().is_object() && job.job()["parallelism"].as_u64().unwrap_or(0) == 0;
            (has_no_parallelism && job.config(&["parallelism.default"]).is_none())
                || (is_deployment(job) && job.config(&["taskmanager.numberOfTaskSlots"]).is_none())
        },
    ),
    Hazard::new(
        error("weak-ha-check", "Go to 1.3.1 or later instead."),
        When::between(one(3), Numbered(1, 3, 1)),
        "1.3.0 can take incomplete HA data for usable and start a job without its state (FLINK-30437)",
        |job| job.is_stateful() && job.has_ha(),
    ),
    Hazard::new(
        warning("readiness-timeout", "Set kubernetes.operator.deployment.readiness.timeout if you rely on 1 minute."),
        When::reaching(one(4)),
        "from 1.4 a failed edit is rolled back after 5 minutes, no longer 1",
        |job| job.config(&["kubernetes.operator.deployment.rollback.enabled"]) == Some("true"),
    ),
    Hazard::new(
        error("cluster-id-refused", "Remove high-availability.cluster-id from spec.flinkConfiguration, by a savepoint."),
        When::reaching(one(4)),
        "from 1.4 the operator refuses a job that sets its own HA cluster ID",
        |job| job.stated(&["high-availability.cluster-id"]).is_some(),
    ),
Hazard::general(
        warning("unknown-fields-fatal", "Go back together with the CRDs of that release."),
        When::Leaving(one(5)),
        "before 1.5 the operator fails on any field that it doesn't know",
    ),
    Hazard::new(
        error("ha-data-deleted", "Go to 1.6.1 or later instead."),
        When::between(one(6), Numbered(1, 6, 1)),
        "1.6.0 can delete a job's HA data by accident (FLINK-33011)",
        |job| job.is_stateful() && job.has_ha(),
    ),
    Hazard::new(
        error("flink-version-unsupported", "Move the job to Flink 1.15 or later before you upgrade the operator."),
        When::reaching(one(7)),
        "from 1.7 the operator no longer reconciles Flink 1.13 and 1.14, though the CRD still takes them",
        |job| matches!(job.object.text(&["spec", "flinkVersion"]), "v1_13" | "v1_14"),
    ),
    Hazard::new(
        error("edit-in-flight", "Wait until the job's reconciliation state is DEPLOYED."),
        When::reaching(one(8)),
        "from 1.8 an edit in flight is recognised by a field that earlier releases don't write",
        |job| job.reconciled().exists && job.object.at(&["status", "reconciliationStatus", "state"]) == "UPGRADING",
    ),
    Hazard::new(
        warning("savepoint-reporting-moved", "Read status.jobStatus.upgradeSavepointPath and FlinkStateSnapshots in scripts."),
        When::reaching(one(10)),
        "from 1.10 status.jobStatus.savepointInfo.lastSavepoint goes stale",
        |job| job.is_stateful(),
    ),
    Hazard::new(
        warning("checkpoint-health-check", "Set kubernetes.operator.cluster.health-check.checkpoint-progress.enabled."),
        When::reaching(one(10)),
        "from 1.10 the health check also restarts a job whose checkpoints make no progress",
        |job| job.config(&["kubernetes.operator.cluster.health-check.enabled"]) == Some("true"),
    ),
    Hazard::new(
        warning("upgrade-savepoint-unread", "Go back together with the CRDs, so that the status is converted."),
        When::Leaving(one(10)),
        "before 1.10 the operator resumes from lastSavepoint, which is older than this job's upgradeSavepointPath",
        |job| {
            let older = job.object.text(&["status", "jobStatus", "savepointInfo", "lastSavepoint", "location"]);
            job.reconciled().job["state"] == "suspended" && job.savepoint().is_some_and(|path| path != older)
        },
    ),
    Hazard::new(
        error("savepoint-disposed", "Go to 1.12.1 or later instead."),
        When::between(one(12), Numbered(1, 12, 1)),
        "1.12.0 can dispose of the savepoint that a job is restored from (FLINK-38033)",
        |job| job.is_stateful(),
    ),
    Hazard::new(
        error("null-configuration", "Go to 1.14 or later instead, or give the job a spec.flinkConfiguration."),
        When::between(one(13), one(14)),
        "1.13 fails on a job without flinkConfiguration (FLINK-38479)",
        |job| {
            let recorded = job.reconciled();
            job.object["spec"]["flinkConfiguration"].is_null() || (recorded.exists && recorded.flink_configuration.is_null())
        },
    ),
    Hazard::new(
        warning("nested-configuration", "Go back together with the CRDs, so that it is flattened."),
        When::Leaving(one(13)),
        "before 1.13 the operator can't read nested flinkConfiguration",
        |job| {
            let is_nested = |config: &serde_json::Value| {
                config.as_object().is_some_and(|it| it.values().any(|it| it.is_object() || it.is_array()))
            };
            is_nested(&job.object["spec"]["flinkConfiguration"]) || is_nested(&job.reconciled().flink_configuration)
        },
    ),
    Hazard::new(
        error(
            "session-jar-refused",
            "Set kubernetes.operator.user.artifacts.allowed-schemes and .disallow-restricted-hosts for the operator.",
        ),
        When::reaching(one(15)),
        "from 1.15 the operator takes a session job's jar only by https from a public address",
        |job| job.object.kind() == "FlinkSessionJob" && is_restricted(job.job().text(&["jarURI"])),
    )
    .unless_set(&[
        "kubernetes.operator.user.artifacts.allowed-schemes",
        "kubernetes.operator.user.artifacts.disallow-restricted-hosts",
    ]),
];

fn is_deployment(job: &View<'_>) -> bool {
    job.object.kind() == "FlinkDeployment"
}

/// Names are not resolved here, so a private address behind a public-looking name is missed.
fn is_restricted(jar: &str) -> bool {
    let Some((scheme, rest)) = jar.split_once("://") else {
        return !jar.is_empty();
    };
    let authority = rest
        .split('/')
        .next()
        .unwrap_or_default()
        .rsplit('@')
        .next()
        .unwrap_or_default();
    let host = authority
        .strip_prefix('[')
        .map_or(authority.split(':').next(), |it| it.split(']').next())
        .unwrap_or_default();
    !scheme.eq_ignore_ascii_case("https")
        || match host.parse() {
            Ok(IpAddr::V4(address)) => {
                address.is_private() || address.is_loopback() || address.is_link_local()
            }
            Ok(IpAddr::V6(address)) => {
                address.is_unique_local()
                    || address.is_loopback()
                    || address.is_unicast_link_local()
            }
            Err(_) => {
                !host.contains('.')
                    || [".svc", ".local", ".internal"]
                        .iter()
                        .any(|suffix| host.ends_with(suffix))
            }
        }
}
