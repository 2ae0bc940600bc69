//! Whatever two CRDs are, and whatever people write while a run goes from one to the other and back: each value that
//! they wrote and did not overwrite is there at the end. `CASES` and `SEED` choose the cases.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use fastrand::Rng;
use flink_engine::address::Address;
use flink_engine::object::{Object, remove, set};
use flink_tests::fixtures::{self, address};
use flink_tests::{Cluster, Process, eventually};
use serde_json::{Map, Value, json};

const FIELDS: [&str; 4] = ["a", "b", "c", "d"];
const VERSIONS: [&str; 4] = ["v1alpha1", "v1beta1", "v1", "v2"];
const OBJECTS: [&str; 2] = ["one", "two"];
const SECTIONS: [&str; 2] = ["spec", "status"];
const SCHEMA: [&str; 2] = ["schema", "openAPIV3Schema"];

fn schema(random: &mut Rng, depth: u8) -> Value {
    match if depth == 0 {
        random.u8(..4)
    } else {
        random.u8(..10)
    } {
        0 => json!({"x-kubernetes-preserve-unknown-fields": true, "type": "object"}),
        1 if random.u8(..3) == 0 => json!({"type": "string", "default": "usual"}),
        1..=4 => json!({"type": "string"}),
        5 => json!({"type": "array", "items": schema(random, depth - 1)}),
        6 => json!({"type": "object", "additionalProperties": schema(random, depth - 1)}),
        _ => object(random, depth),
    }
}

fn object(random: &mut Rng, depth: u8) -> Value {
    let fields = FIELDS[..random.usize(2..4)]
        .iter()
        .map(|name| ((*name).to_owned(), schema(random, depth - 1)));
    json!({"type": "object", "properties": fields.collect::<Map<_, _>>()})
}

/// Adds, removes or replaces one field, at any depth.
fn change(random: &mut Rng, parent: &mut Value) {
    let name = FIELDS[random.usize(..FIELDS.len())];
    let field = &parent["properties"][name];
    let inner = ["", "/items", "/additionalProperties"]
        .into_iter()
        .find(|it| {
            field
                .pointer(it)
                .is_some_and(|it| it["properties"].is_object())
        });
    match (random.u8(..4), inner) {
        (0 | 1, Some(inner)) => change(
            random,
            parent["properties"][name].pointer_mut(inner).unwrap(),
        ),
        (..3, _) if !field.is_null() => drop(remove(parent, &["properties", name])),
        _ => set(parent, &["properties", name], schema(random, 1)),
    }
}

/// Where a value was written.
struct Written {
    object: &'static str,
    /// As a JSON pointer. It is looked for there once the first CRD is back, if it was written under that.
    place: Option<String>,
    /// Whether the storage version held it, so that a write through that version must keep it.
    is_durable: bool,
}

struct Case<'a> {
    cluster: &'a Cluster,
    random: Rng,
    group: String,
    /// Each value is a word that occurs nowhere else.
    written: BTreeMap<String, Written>,
    words: usize,
    has_begun: bool,
    has_rules: bool,
    log: String,
}

impl Case<'_> {
    fn changed(&mut self, root: &Value, most: u8) -> Value {
        let mut root = root.clone();
        for _ in 0..self.random.u8(..=most) {
            let section = if self.random.u8(..4) == 0 {
                "status"
            } else {
                "spec"
            };
            change(&mut self.random, &mut root["properties"][section]);
        }
        root
    }

    /// A CRD with these versions, whose schemas are each a little unlike `root`.
    fn crd(&mut self, root: &Value, versions: &[&str]) -> Value {
        let mut crd = fixtures::crd(&self.group, "Kiln", "v1", root["properties"].clone());
        let (first, storage) = (
            crd["spec"]["versions"][0].take(),
            self.random.usize(..versions.len()),
        );
        let version = |(index, name): (usize, &&str)| {
            let mut version = first.clone();
            (version["name"], version["storage"]) = ((*name).into(), (index == storage).into());
            set(
                &mut version,
                &SCHEMA,
                self.changed(root, u8::from(versions.len() > 1)),
            );
            version
        };
        crd["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
        crd
    }

    fn value(&mut self, schema: &Value) -> Value {
        let names: Vec<_> = FIELDS
            .into_iter()
            .filter(|_| self.random.u8(..5) < 2)
            .collect();
        match schema["type"].as_str() {
            Some("array") => (0..self.random.u8(..3))
                .map(|_| self.value(&schema["items"]))
                .collect(),
            Some("object") => {
                let is_open = schema["properties"].is_null();
                let field = |name: &str| {
                    schema["properties"]
                        .get(name)
                        .or(is_open.then(|| &schema["additionalProperties"]))
                };
                names
                    .into_iter()
                    .filter_map(|name| Some((name, self.value(field(name)?))))
                    .collect()
            }
            _ => {
                self.words += 1;
                format!("word-{}-", self.words).into()
            }
        }
    }

    fn live(&self) -> Value {
        self.cluster
            .get(&Address::crds().named(&format!("kilns.{}", self.group)))
    }

    fn address(&self, version: &Value, name: &str) -> Address {
        Address::new(
            &format!("{}/{}", self.group, version.text(&["name"])),
            "kilns",
        )
        .within("default")
        .named(name)
    }

    /// The object at each served version, with the storage version first.
    fn views(&self, name: &str) -> Vec<Value> {
        let mut versions = self.live().list(&["spec", "versions"]).to_vec();
        versions.sort_by_key(|version| version["storage"] != true);
        let view = |version| {
            let mut object = self
                .cluster
                .call(self.cluster.api.get(&self.address(version, name)))
                .ok()
                .flatten()?;
            remove(&mut object, &["metadata", "managedFields"]);
            Some(object)
        };
        versions.iter().filter_map(view).collect()
    }

    /// Replaces one field of one object, through any version. The API server may refuse that.
    fn edit(&mut self) {
        let (live, name) = (self.live(), OBJECTS[self.random.usize(..OBJECTS.len())]);
        let version = self
            .random
            .choice(live.list(&["spec", "versions"]))
            .unwrap();
        let section = SECTIONS[usize::from(self.random.u8(..3) == 0)];
        let fields = version.at(&SCHEMA)["properties"][section]["properties"].as_object();
        let Some((field, schema)) = self
            .random
            .choice(fields.into_iter().flatten().collect::<Vec<_>>())
        else {
            return;
        };
        let (address, value, before) = (
            self.address(version, name),
            self.value(schema),
            self.views(name),
        );
        let Ok(Some(mut object)) = self.cluster.call(self.cluster.api.get(&address)) else {
            return;
        };
        set(&mut object, &[section, field], value.clone());
        let api = self.cluster.api.strict();
        let answer = match section {
            "spec" => self.cluster.call(api.replace(&address, &object)),
            _ => self.cluster.call(api.replace_status(&address, &object)),
        };
        self.log += &format!(
            "  {address} at {}: {section}.{field} = {value}: {:?}\n",
            version["name"],
            answer.as_ref().err()
        );
        let Ok(stored) = answer else { return };

        let after = self.views(name);
        let shows =
            |views: &[Value], word: &str| views.iter().any(|view| view.to_string().contains(word));
        let same_field = |view: &Value| match (section, field.as_str()) {
            ("spec", "a" | "z") if self.has_rules => json!([view["spec"]["a"], view["spec"]["z"]]),
            ("spec", "b") if self.has_rules => {
                json!([view["spec"]["b"], view["metadata"]["annotations"]])
            }
            _ => view[section][field].clone(),
        };
        let overwritten: Vec<_> = before.iter().map(same_field).collect();
        // A write through a version takes out what that version, or the storage version, does not declare.
        let may_prune = |written: &Written| version["storage"] != true || !written.is_durable;
        self.written.retain(|word, written| {
            let is_pruned = may_prune(written) && shows(&before, word) && !shows(&after, word);
            !(is_pruned || shows(&overwritten, word))
        });
        for (place, word) in words(&stored[section][field], format!("/{section}/{field}")) {
            let written = Written {
                object: name,
                place: (!self.has_begun).then_some(place),
                is_durable: shows(&after[..1], &word),
            };
            self.written.insert(word, written);
        }
    }

    /// Runs the plugin, and halts it for an edit after some of its requests.
    fn run(&mut self, arguments: &[&str]) -> i32 {
        let mut command = self.cluster.command("kubectl-flink");
        command
            .args(crate::quickly(arguments))
            .arg("-v=6")
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let (mut plugin, eagerness) = (Process(command.spawn().unwrap()), self.random.u8(..12));
        self.log += &format!("$ {}\n", arguments.join(" "));
        for line in BufReader::new(plugin.0.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            let is_decisive = line.contains("kilns") && !line.contains("dryRun");
            if !line.contains(" on https://") || (is_decisive && !line.starts_with("GET")) {
                self.log += &format!("{line}\n");
            }
            if is_decisive && self.random.u8(..60) < eagerness {
                plugin.signal("STOP");
                self.edit();
                plugin.signal("CONT");
            }
        }
        plugin.code().unwrap()
    }

    /// Writes each object once, as any controller would, and asserts that no value is gone.
    fn assert_whole(&mut self, is_first_crd: bool) {
        let live = self.live();
        assert!(
            !live.to_string().contains("kubectlFlinkFence"),
            "a fence was left\n{}",
            self.log
        );
        let storage = live
            .list(&["spec", "versions"])
            .iter()
            .find(|it| it["storage"] == true)
            .unwrap();
        for name in OBJECTS {
            let before = self.views(name);
            self.words += 1;
            let touch = json!({"metadata": {"labels": {"touched": self.words.to_string()}}});
            let _ = self
                .cluster
                .call(self.cluster.api.patch(&self.address(storage, name), &touch));
            let after = self.views(name);
            for (word, written) in self
                .written
                .iter()
                .filter(|(_, written)| written.object == name)
            {
                let is_there = |view: &Value| match written.place.as_ref().filter(|_| is_first_crd)
                {
                    Some(place) => view.pointer(place).is_some_and(|it| it == word),
                    None => view.to_string().contains(word),
                };
                let views = if written.is_durable { &after } else { &before };
                assert!(
                    views.iter().any(is_there),
                    "{word} is gone from {name}: {}\n{}",
                    json!(views),
                    self.log
                );
            }
            self.written
                .retain(|_, written| written.object != name || written.is_durable);
        }
    }

    fn install(&mut self, crd: &Value) {
        let probe = format!("generation{}", self.words);
        self.words += 1;
        let mut crd = crd.clone();
        for version in crd["spec"]["versions"].as_array_mut().unwrap() {
            set(
                version,
                &["schema", "openAPIV3Schema", "properties", &probe],
                json!({"type": "string"}),
            );
        }
        let with_version = |live: Option<&Value>| {
            Some(fixtures::patched(
                &crd,
                json!({"metadata": {"resourceVersion": live.map(|it| &it["metadata"]["resourceVersion"])}}),
            ))
        };
        self.cluster
            .call(self.cluster.api.update(&address(&crd), with_version))
            .unwrap();
        self.cluster.await_established(crd.name());
        let address = self.address(&crd["spec"]["versions"][0], "probe");
        let object = json!({"apiVersion": address.api_version, "kind": "Kiln", "metadata": {"name": "probe"}, probe: ""});
        eventually("the CRD is in force", || {
            self.cluster
                .call(self.cluster.api.dry().strict().create(&address, &object))
                .is_ok()
        });
    }

    /// Rules that rename one field and drop another, and `new` as they leave it.
    fn rules(&mut self, old: &Value, new: &mut Value) -> String {
        let storage = |crd: &Value| {
            crd.list(&["spec", "versions"])
                .iter()
                .find(|it| it["storage"] == true)
                .unwrap()
                .clone()
        };
        let (from, to) = (storage(old), storage(new));
        let renamed = from.at(&SCHEMA)["properties"]["spec"]["properties"]
            .get("a")
            .cloned()
            .unwrap_or(json!({"type": "string"}));
        for version in new["spec"]["versions"].as_array_mut().unwrap() {
            let spec = &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"];
            json_patch::merge(
                spec,
                &json!({"properties": {"a": null, "b": null, "z": renamed}}),
            );
        }
        let steps =
            json!([{"move": {"from": ".spec.a", "to": ".spec.z"}}, {"drop": {"path": ".spec.b"}}]);
        let conversion =
            json!({"crd": old.name(), "from": from["name"], "to": to["name"], "steps": steps});
        self.cluster.file(
            "rules.json",
            json!({"conversions": [conversion]}).to_string(),
        )
    }

    /// Returns how it ended.
    fn play(&mut self) -> &'static str {
        let root = json!({"type": "object", "properties": {"spec": object(&mut self.random, 2), "status": object(&mut self.random, 1)}});
        let mut versions = || {
            let first = self.random.usize(..3);
            &VERSIONS[first..(first + self.random.usize(1..4)).min(VERSIONS.len())]
        };
        let (old_versions, new_versions) = (versions(), versions());
        let mut old = self.crd(&root, old_versions);
        self.install(&old);
        for name in OBJECTS {
            let address = self.address(&old["spec"]["versions"][0], name);
            self.cluster.store(&json!({"apiVersion": address.api_version, "kind": "Kiln", "metadata": {"name": name, "namespace": "default"}}));
        }
        (0..4).for_each(|_| self.edit());
        // Objects are left at an earlier storage version, with fields that only it shows.
        if let [first, .., last] = &mut old["spec"]["versions"].as_array_mut().unwrap()[..]
            && self.random.bool()
        {
            std::mem::swap(&mut first["storage"], &mut last["storage"]);
            self.install(&old);
            for name in OBJECTS {
                let stored = self.views(name)[0].to_string();
                self.written
                    .iter_mut()
                    .filter(|(_, it)| it.object == name)
                    .for_each(|(word, it)| it.is_durable = stored.contains(word));
            }
        }
        let probes = self.live()["spec"]["versions"].take();
        let next_root = self.changed(&root, 2);
        let mut new = self.crd(&next_root, new_versions);
        let rules =
            (self.random.u8(..4) == 0).then(|| format!("--rules={}", self.rules(&old, &mut new)));
        self.log += &format!("old: {probes}\nnew: {}\n", new["spec"]["versions"]);

        (self.has_begun, self.has_rules) = (true, rules.is_some());
        let target = self.cluster.manifests("new.yaml", &[new]);
        let upgrade: Vec<_> = ["upgrade", "-f", &target]
            .into_iter()
            .chain(rules.as_deref())
            .collect();
        let upgraded = self.run(&upgrade);
        assert!(upgraded < 2, "{}", self.log);
        self.assert_whole(false);
        if !self.log.contains("[1/") {
            return "refused";
        }
        (0..self.random.u8(..3)).for_each(|_| self.edit());
        let rolled_back = self.run(&["rollback"]);
        self.assert_whole(self.live()["spec"]["versions"] == probes);
        match (upgraded, rolled_back) {
            (0, 0) => "there and back",
            (0, _) => "there, and the way back refused",
            _ => "stopped at the last look",
        }
    }

    fn clear(&self) {
        let secrets = Address::core("secrets").within("kubectl-flink");
        let parts = self
            .cluster
            .list(&secrets, "")
            .into_iter()
            .map(|secret| secrets.clone().named(secret.name()));
        for address in parts.chain([address(&self.live())]) {
            self.cluster
                .call(self.cluster.api.delete(&address))
                .unwrap();
        }
    }
}

/// Each of our words in `value`, with its place.
fn words(value: &Value, place: String) -> Vec<(String, String)> {
    match value {
        Value::String(word) if word.starts_with("word-") => vec![(place, word.clone())],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, it)| words(it, format!("{place}/{index}")))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, it)| words(it, format!("{place}/{name}")))
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn no_value_is_lost_over_an_upgrade_and_its_rollback() {
    let (cluster, mut endings) = (Cluster::bare(), BTreeMap::<_, usize>::new());
    let setting =
        |name, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let first = setting("SEED", 1);
    for seed in first..first + setting("CASES", 40) {
        let group = format!("case-{seed}.example");
        let mut case = Case {
            cluster: &cluster,
            random: Rng::with_seed(seed),
            log: format!("SEED={seed}\n"),
            group,
            written: BTreeMap::new(),
            words: 0,
            has_begun: false,
            has_rules: false,
        };
        *endings.entry(case.play()).or_default() += 1;
        case.clear();
    }
    println!("{endings:?}");
    assert!(endings.values().sum::<usize>() < 40 || endings.contains_key("there and back"));
}
