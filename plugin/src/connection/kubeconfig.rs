//! Finds and reads kubeconfig files as kubectl does.

use std::path::PathBuf;

use kube::config::{Cluster, Context, Kubeconfig, KubeconfigError, NamedCluster, NamedContext};

use crate::failure::{Failure, Result};

/// Where the kubeconfig comes from.
pub enum Source {
    Flag(PathBuf),
    /// `KUBECONFIG`, in which files may be missing.
    List(Vec<PathBuf>),
    Home(Option<PathBuf>),
}

impl Source {
    pub fn of(flag: Option<String>) -> Self {
        match (
            flag,
            std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()),
        ) {
            (Some(file), _) => Self::Flag(file.into()),
            (None, Some(list)) => Self::List(std::env::split_paths(&list).collect()),
            (None, None) => Self::Home(std::env::home_dir().map(|home| home.join(".kube/config"))),
        }
    }

    /// Whether the user has said which files are meant.
    pub fn is_named(&self) -> bool {
        !matches!(self, Self::Home(_))
    }

    fn files(&self) -> &[PathBuf] {
        match self {
            Self::Flag(file) => std::slice::from_ref(file),
            Self::List(files) => files,
            Self::Home(file) => file.as_slice(),
        }
    }

    /// All its files in one. The first to set something wins.
    pub fn read(&self) -> Result<Kubeconfig> {
        let mut merged = Kubeconfig::default();
        for path in self.files() {
            let unreadable = |cause: String| {
                Failure::cannot(
                    format!("could not read the kubeconfig {}: {cause}", path.display()),
                    "Correct it, or name another.",
                )
            };
            let mut file = match Kubeconfig::read_from(path) {
                Err(KubeconfigError::ReadConfig(error, _))
                    if error.kind() == std::io::ErrorKind::NotFound
                        && !matches!(self, Self::Flag(_)) =>
                {
                    continue;
                }
                Err(KubeconfigError::ReadConfig(error, _)) => {
                    return Err(unreadable(error.to_string()));
                }
                // The parser's own message quotes the lines around the fault, and with them a token.
                Err(KubeconfigError::Parse(error)) => {
                    let line = error
                        .location()
                        .map(|at| format!(" at line {}", at.line()))
                        .unwrap_or_default();
                    return Err(unreadable(format!("it is malformed{line}")));
                }
                read => read.map_err(|error| unreadable(error.to_string()))?,
            };
            file.current_context.take_if(|name| name.is_empty());
            merged = merged
                .merge(file)
                .map_err(|error| unreadable(error.to_string()))?;
        }
        Ok(merged)
    }

    pub fn no_cluster(&self, cause: impl std::fmt::Display) -> Failure {
        let names: Vec<_> = self
            .files()
            .iter()
            .map(|file| file.display().to_string())
            .collect();
        let cause = match self.files().iter().any(|file| file.exists()) {
            true => format!("{cause} (in {})", names.join(", ")),
            false => format!("there is no kubeconfig at {}", names.join(" or ")),
        };
        Failure::cannot(
            format!("there is no cluster to talk to: {cause}"),
            "Set KUBECONFIG, or pass --kubeconfig or --context.",
        )
    }
}

/// Adds a context for flags to fill in, and returns its name.
pub fn add_context(file: &mut Kubeconfig, server: Option<http::Uri>) -> String {
    let name = "(command line)".to_owned();
    let cluster = Cluster {
        server: server.map(|url| url.to_string()),
        ..Cluster::default()
    };
    file.clusters.push(NamedCluster {
        name: name.clone(),
        cluster: Some(cluster),
        ..Default::default()
    });
    let context = Context {
        cluster: name.clone(),
        ..Context::default()
    };
    file.contexts.push(NamedContext {
        name: name.clone(),
        context: Some(context),
        ..Default::default()
    });
    name
}
