//! The places in an object whose values are known to hold no credential.

use serde_json::Value;

use crate::family::Family;
use crate::object::Object;

/// API groups whose fields mean what [`HARMLESS_FIELDS`] takes them to.
const KNOWN_GROUPS: &str =
    "apps batch policy networking.k8s.io admissionregistration.k8s.io cert-manager.io";
/// Fields that are harmless with all that lies below them.
const HARMLESS_TREES: &str = "labels matchLabels podLabels selector nodeSelector namespaceSelector objectSelector \
    affinity tolerations topologySpreadConstraints resources resource securityContext ports rules strategy valueFrom \
    envFrom items issuerRef cleanupPolicy ownerReferences finalizers accessModes service dnsNames";
/// Fields whose own value is harmless.
const HARMLESS_FIELDS: &str = "apiVersion kind name namespace type image imagePullPolicy pullPolicy replicas \
    serviceAccount serviceAccountName secretName claimName priorityClassName storageClassName mountPath subPath path \
    port scheme medium sizeLimit defaultMode restartPolicy dnsPolicy schedulerName terminationMessagePath \
    terminationMessagePolicy terminationGracePeriodSeconds revisionHistoryLimit progressDeadlineSeconds \
    initialDelaySeconds periodSeconds timeoutSeconds failureThreshold successThreshold failurePolicy matchPolicy \
    sideEffects reinvocationPolicy admissionReviewVersions minAvailable maxUnavailable commonName flinkVersion mode \
    deploymentName deploymentType jarURI jarFile entryClass className parallelism state upgradeMode restartNonce \
    savepointTriggerNonce checkpointTriggerNonce savepointRedeployNonce initialSavepointPath fromSavepoint \
    savepointsDir savepointFormatType savepointGeneration autoSavepointSeconds maxStateAgeToRestoreSeconds \
    memoryOffHeapRatio memoryOffHeapMin memoryProcessRatio accessScope template";
/// Maps whose keys anyone chooses, so that they say nothing about the values.
const FREE_MAPS: &str =
    "stringData binaryData logConfiguration logConfig options volumeAttributes parameters";
const HARMLESS_ANNOTATIONS: [&str; 4] = [
    "meta.helm.sh/",
    "cert-manager.io/inject-ca-from",
    "prometheus.io/",
    "deployment.kubernetes.io/",
];
const HARMLESS_VARIABLES: &str =
    "ENABLE_BUILT_IN_PLUGINS FLINK_CONF_DIR FLINK_PLUGINS_DIR OPERATOR_NAME TZ";
/// A Flink setting is known by how its key starts and by its last word.
const SETTING_STARTS: &str = "execution. state. pipeline. parallelism. restart-strategy high-availability \
    jobmanager. taskmanager. job.autoscaler. kubernetes.operator. kubernetes.cluster-id heartbeat. table.exec.";
const SETTING_ENDS: &str = "type mode enabled interval timeout delay pause window period duration ttl age dir \
    storageDir size fraction factor utilization boundary min max count attempts retained retention parallelism \
    default numberOfTaskSlots backend storage incremental strategy availability scheduler format namespaces";

fn lists(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}

/// What is known about a place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place<'a> {
    /// The top of an object, and what is known about all but its metadata.
    Root(&'a Place<'static>),
    /// Inside a kind that we know, in a field whose own value is harmless or not.
    Typed(bool),
    Annotations,
    /// The `data` of a ConfigMap.
    Files,
    /// The text of Flink's configuration file.
    SettingsFile,
    /// Flink's configuration.
    Settings,
    /// Inside a nested configuration: whether the key starts as a known one does, and whether it ends so.
    Setting(Start, bool),
    /// Harmless, with all below it.
    Open,
    /// Possibly secret, with all below it.
    Closed,
}

/// How much of one of [`SETTING_STARTS`] a key has spelled out so far.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Part(&'static str),
    Whole,
}

impl Place<'_> {
    pub fn root(group: &str, kind: &str) -> Self {
        Self::Root(match (group, kind) {
            ("", "Secret") => &Place::Closed,
            ("rbac.authorization.k8s.io", _) => &Place::Open,
            _ if group.is_empty()
                || lists(KNOWN_GROUPS, group)
                || Family::of_group(group).is_some() =>
            {
                &Place::Typed(false)
            }
            _ => &Place::Closed,
        })
    }

    pub fn is_harmless(self) -> bool {
        matches!(
            self,
            Self::Open | Self::Typed(true) | Self::Setting(Start::Whole, true)
        )
    }

    /// The place of the field `key` of `parent`, which is here.
    pub fn below(self, key: &str, parent: &Value) -> Self {
        let open_if = |is_harmless| {
            if is_harmless {
                Self::Open
            } else {
                Self::Closed
            }
        };
        match (self, key) {
            (Self::Root(_), "apiVersion" | "kind" | "type") => Self::Open,
            (Self::Root(_), "metadata") => Self::Typed(false),
            (Self::Root(Place::Typed(_)), "data") => Self::Files,
            (Self::Root(content), _) => content.below(key, parent),
            (Self::Typed(_), "annotations" | "podAnnotations") => Self::Annotations,
            (Self::Typed(_), "flinkConfiguration" | "flinkProperties") => Self::Settings,
            (Self::Typed(_), "value") => open_if(lists(HARMLESS_VARIABLES, parent.text(&["name"]))),
            (Self::Typed(_), _) if lists(FREE_MAPS, key) || key == "data" => Self::Closed,
            (Self::Typed(_), _) if lists(HARMLESS_TREES, key) => Self::Open,
            (Self::Typed(_), _) => Self::Typed(lists(HARMLESS_FIELDS, key)),
            (Self::Annotations, _) => open_if(
                HARMLESS_ANNOTATIONS
                    .iter()
                    .any(|start| key.starts_with(start)),
            ),
            (Self::Files, "flink-conf.yaml" | "config.yaml") => Self::SettingsFile,
            (Self::Settings, _) => setting(Start::Part(""), key),
            (Self::Setting(start, _), _) => setting(start, key),
            (Self::Open, _) => Self::Open,
            (Self::Files | Self::SettingsFile | Self::Closed, _) => Self::Closed,
        }
    }
}

fn setting(start: Start, key: &str) -> Place<'static> {
    let ends_well = lists(
        SETTING_ENDS,
        key.rsplit(['.', '-']).next().unwrap_or_default(),
    );
    let Start::Part(above) = start else {
        return Place::Setting(Start::Whole, ends_well);
    };
    let spelled = format!("{above}{key}.");
    let starts = || SETTING_STARTS.split_whitespace();
    if starts().any(|start| spelled.starts_with(start)) {
        return Place::Setting(
            Start::Whole,
            ends_well || spelled == "kubernetes.cluster-id.",
        );
    }
    let begun =
        starts().find_map(|start| start.get(..spelled.len()).filter(|part| *part == spelled));
    begun.map_or(Place::Closed, |part| {
        Place::Setting(Start::Part(part), false)
    })
}
