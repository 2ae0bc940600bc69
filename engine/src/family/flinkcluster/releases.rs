//! The releases of the FlinkCluster operators: how to tell them apart, and what changes between them.

use super::status::{has_claims, job_status};
use super::{CONTROL, convert};
use crate::family::Release::{self, Gcp, Numbered};
use crate::family::hazard::{Hazard, When};
use crate::family::rbac::Right;
use crate::family::table::{KindRow, Mark, Table};
use crate::family::{Span, View};
use crate::object::Object;
use crate::report::rules::{error, warning};

const fn spotify(minor: u16, patch: u16) -> Release {
    Numbered(0, minor, patch)
}

const STATEFUL_SETS: Release = Gcp(9);
const LAST_OF_GCP: Release = Gcp(10);
const FIRST_OF_SPOTIFY: Release = spotify(0, 0);

/// The releases under which an upgrade or a rollback restores a job. Earlier ones can start it empty.
const RESTORES: Span = Span::since(spotify(4, 1));

pub(super) static TABLE: Table = Table {
    name: "FlinkCluster",
    version: "v1beta1",
    job_kinds: &[KindRow {
        name: "FlinkCluster",
        plural: "flinkclusters",
        short: "fc",
        runs_in: None,
    }],
    parent_kind: None,
    snapshot_plurals: &[],
    configuration_field: "flinkProperties",
    settings: &[],
    format_keys: &[],
    has_defaults: false,
    canary_label: None,
    control_annotation: Some(CONTROL),
    stops_through_flink: true,
    may_lack_flink_version: true,
    restores: RESTORES,
    conversions: include_str!("conversions.yaml"),
    builtins: convert::STEPS,
    title: "FlinkCluster operator",
    group: "flinkoperator.k8s.io",
    repositories: &["spotify/flink-operator", "flink-operator/flink-operator"],
    has_number: |_| true,
    newest: spotify(6, 0),
    marks: &[
        (Gcp(0), Mark::Version("v1alpha1")),
        (Gcp(1), Mark::Version("v1beta1")),
        (Gcp(6), Mark::Field(".spec.revisionHistoryLimit")),
        (Gcp(7), Mark::Field(".spec.envFrom")),
        (Gcp(8), Mark::Field(".spec.serviceAccountName")),
        (
            STATEFUL_SETS,
            Mark::Field(".status.components.jobManagerStatefulSet"),
        ),
        (LAST_OF_GCP, Mark::Field(".spec.job.takeSavepointOnUpgrade")),
        (spotify(0, 8), Mark::Field(".spec.flinkVersion")),
        (spotify(1, 8), Mark::Field(".spec.job.mode")),
        (
            spotify(1, 15),
            Mark::Field(".spec.jobManager.livenessProbe"),
        ),
        (spotify(2, 0), Mark::Field(".status.revision")),
        (
            spotify(4, 2),
            Mark::Field(".spec.taskManager.deploymentType"),
        ),
        (
            spotify(5, 0),
            Mark::Field(".spec.taskManager.horizontalPodAutoscaler"),
        ),
        (spotify(6, 0), Mark::Field(".spec.job.savepointFormatType")),
    ],
    kinds: &[],
    rights: &[
        Right::manage(Gcp(6), "apps", "controllerrevisions"),
        Right::manage(STATEFUL_SETS, "apps", "statefulsets"),
        Right::manage(spotify(1, 0), "", "persistentvolumeclaims").verbs(&["list", "watch"]),
        Right::manage(spotify(1, 14), "coordination.k8s.io", "leases")
            .verbs(&["get", "create", "update"])
            .only_for("leader election"),
        Right::manage(spotify(1, 16), "", "pods/log").verbs(&["get"]),
        Right::manage(spotify(4, 0), "policy", "poddisruptionbudgets").verbs(&["list", "watch"]),
        Right::manage(spotify(5, 0), "autoscaling", "horizontalpodautoscalers")
            .verbs(&["list", "watch"]),
    ],
    hazards: HAZARDS,
};

const RESTARTED: &str = "Nothing: the upgrade stops the job with a savepoint and restores it.";

const HAZARDS: &[Hazard] = &[
    Hazard::new(
        warning("workloads-replaced", RESTARTED),
        When::reaching(STATEFUL_SETS),
        "from v1beta1-9 the operator runs StatefulSets, ignores the old Deployments and cancels their job without a savepoint",
        is_started,
    )
    .restarting(),
    Hazard::new(
        error("savepoint-flag-required", "Set spec.job.takeSavepointOnUpgrade."),
        When::between(LAST_OF_GCP, FIRST_OF_SPOTIFY),
        "GCP's last release crashes, for all clusters, when a job without takeSavepointOnUpgrade is edited",
        |it| it.job().is_object() && it.job()["takeSavepointOnUpgrade"].is_null(),
    ),
    Hazard::new(
        warning("off-heap-refused", "Remove memoryOffHeapRatio and memoryOffHeapMin."),
        When::reaching(spotify(0, 8)),
        "with Flink 1.10 or later, Spotify's operator refuses the off-heap settings that GCP's filled in",
        |it| {
            let sets = |part| ["memoryOffHeapRatio", "memoryOffHeapMin"].iter().any(|key| !it.object["spec"][part][key].is_null());
            sets("jobManager") || sets("taskManager")
        },
    ),
    Hazard::new(
        warning("claims-owned", "Keep checkpoints and savepoints off these volumes."),
        When::reaching(spotify(1, 0)),
        "from 0.1.0 volume claims are deleted with their StatefulSet, which most edits replace",
        |it| has_claims(it.object),
    ),
    Hazard::new(
        warning("probe-defaults", "Make your next edit or annotation at a time when a restart suits you."),
        When::reaching(spotify(1, 15)),
        "from 0.1.15 the next write of any kind adds default probes, which restarts the cluster",
        |it| it.object.at(&["spec", "jobManager", "livenessProbe"]).is_null(),
    ),
    Hazard::new(
        error("state-age-required", "Set spec.job.maxStateAgeToRestoreSeconds, or restartPolicy: Never."),
        When::reaching(spotify(2, 0)),
        "from 0.2.0 the operator refuses every edit of a job that restarts on failure without a maximum state age",
        |it| restarts_on_failure(it) && it.job()["maxStateAgeToRestoreSeconds"].is_null(),
    ),
    Hazard::new(
        warning("restore-ignored", "Go to 0.4.2 or later instead."),
        When::between(spotify(2, 0), RESTORES.first),
        "0.2.0 to 0.4.0 ignore fromSavepoint on a new resource and start the job without its state",
        has_savepoints,
    ),
    Hazard::new(
        warning("ingress-api", "Check the Ingress after the upgrade."),
        When::reaching(spotify(3, 0)),
        "from 0.3.0 the operator writes Ingresses as networking.k8s.io",
        |it| it.object.at(&["spec", "jobManager", "ingress"]).is_object(),
    ),
    Hazard::new(
        warning("stop-unrecorded", "Stop jobs with kubectl flink suspend, or go to 0.6.0."),
        When::between(spotify(3, 8), spotify(6, 0)),
        "in 0.3.8 to 0.5.9 job-cancel never records its savepoint, and cancels even if that is unfinished",
        has_savepoints,
    ),
    Hazard::new(
        warning("default-restarts", RESTARTED),
        When::reaching(spotify(4, 2)),
        "0.4.2 adds the default deploymentType, which the operator takes for an edit of every cluster",
        is_started,
    )
    .restarting(),
    Hazard::new(
        warning("default-withdrawn", RESTARTED),
        When::Leaving(spotify(4, 2)),
        "before 0.4.2 there is no deploymentType, which the operator takes for an edit of every cluster",
        is_started,
    )
    .restarting(),
    Hazard::new(
        error("cancel-sticks", "Ask for a savepoint by annotation, which replaces status.control."),
        When::reaching(spotify(4, 2)),
        "from 0.4.2 a job-cancel in status.control, even a finished one, cancels the running job",
        |it| it.object.at(&["status", "control", "name"]) == "job-cancel" && job_status(it.object)["state"] == "Running",
    ),
    Hazard::new(
        warning("cancel-requested-refused", "Remove spec.job.cancelRequested."),
        When::reaching(spotify(5, 0)),
        "from 0.5.0 the operator refuses every edit of a job with cancelRequested",
        |it| it.job()["cancelRequested"] == true,
    ),
    Hazard::new(
        warning("restart-without-savepoint", "Take savepoints regularly (autoSavepointSeconds), or set restartPolicy: Never."),
        When::reaching(spotify(5, 1)),
        "from 0.5.1 a failed job is restarted even with no savepoint, or a stale one",
        restarts_on_failure,
    ),
    Hazard::new(
        warning("load-balancer-status", "Watch the operator's log for refused status writes."),
        When::reaching(spotify(5, 1)),
        "from 0.5.1 the CRD refuses a status that lists a load balancer's healthy ports",
        |it| matches!(it.object.text(&["spec", "jobManager", "accessScope"]), "External" | "VPC"),
    ),
    Hazard::new(
        warning("claims-may-restart", "Stop the job first with kubectl flink suspend, and resume it afterwards."),
        When::reaching(spotify(5, 6)),
        "from 0.5.6 volumeClaimTemplates are serialised differently, which probably restarts the cluster and deletes its claims",
        |it| has_claims(it.object),
    ),
];

fn is_started(it: &View<'_>) -> bool {
    !it.object.text(&["status", "state"]).is_empty()
}

fn has_savepoints(it: &View<'_>) -> bool {
    !it.job().text(&["savepointsDir"]).is_empty() || !it.job().text(&["fromSavepoint"]).is_empty()
}

fn restarts_on_failure(it: &View<'_>) -> bool {
    it.job()["restartPolicy"] == "FromSavepointOnFailure"
}
