//! Reads a savepoint where it is.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};

use flink_engine::state::pod::SCRATCH;
use flink_engine::state::program::{self, ABSENT, FOUND, local_path};
use flink_engine::state::savepoint::{File, Header, METADATA, Savepoint};
use tokio::io::AsyncReadExt;
use tokio_util::io::SyncIoBridge;

use super::stand_in::{Obstacle, Result, StandIn};

/// How much of a file of state is fetched, for the header at its beginning. The limit holds for all that Flink writes
/// meanwhile, and a plugin may unpack a library.
const FETCHED_OF_A_FILE: u64 = 16 << 20;

/// Where files are read.
#[derive(Clone, Copy)]
pub enum Files<'a> {
    /// On this machine.
    Here,
    /// In a pod: from its volumes, or through its Flink's file systems.
    In(&'a StandIn<'a>),
}

fn unreadable(uri: &str, cause: impl std::fmt::Display) -> Obstacle {
    Obstacle::Unknown(format!("{uri} can't be read: {cause}"))
}

impl Files<'_> {
    /// The savepoint or checkpoint at `path`, with the headers that `_metadata` itself holds.
    pub async fn savepoint(self, path: &str) -> Result<Savepoint> {
        let uri = File::Beside(METADATA.to_owned()).uri(path);
        self.fetch([uri.clone()], None).await?;
        self.read(&uri, 0, u64::MAX, |stream| Ok(Savepoint::read(stream)?))
            .await
    }

    /// Reads the headers that are in other files. An operator says if one of its own could not be read.
    pub async fn add_headers(self, path: &str, savepoint: &mut Savepoint) {
        let headers = savepoint.operators.iter().flat_map(|it| &it.headers);
        let uris: BTreeSet<_> = headers.map(|header| header.file.uri(path)).collect();
        let fetched = self.fetch(uris, Some(FETCHED_OF_A_FILE)).await;
        let not_fetched = fetched.err().map(Obstacle::cause);
        for operator in &mut savepoint.operators {
            for header in std::mem::take(&mut operator.headers) {
                match self.header(path, &header).await {
                    Ok(bytes) => _ = operator.add_header(&bytes),
                    Err(obstacle) => {
                        operator.not_checked = not_fetched.clone().or(Some(obstacle.cause()))
                    }
                }
            }
        }
    }

    async fn header(self, path: &str, header: &Header) -> Result<Vec<u8>> {
        let Header { start, length, .. } = *header;
        let whole = move |mut stream: Stream| {
            let mut bytes = vec![0; usize::try_from(length)?];
            stream.read_exact(&mut bytes)?;
            Ok(bytes)
        };
        self.read(&header.file.uri(path), start, length, whole)
            .await
    }

    /// Has the pod's Flink copy those files that are on no volume.
    async fn fetch(self, uris: impl IntoIterator<Item = String>, most: Option<u64>) -> Result<()> {
        let remote: Vec<_> = uris
            .into_iter()
            .filter(|it| local_path(it).is_none())
            .collect();
        let (Self::In(pod), Some(first)) = (self, remote.first()) else {
            return Ok(());
        };
        pod.require_flink()?;
        let settings = &pod.launch.settings;
        let errors = pod.output(SCRATCH.fetch(settings, &remote, most)).await?;
        if program::lacks_plugin(&errors) {
            let cause = format!("the job's Flink has no file system for {first}");
            Err(Obstacle::Absent(cause))
        } else if errors.is_empty() {
            Ok(())
        } else {
            Err(unreadable(first, program::cause(&errors, settings)))
        }
    }

    /// Gives a part of a file, which is local or fetched, to `parse` as a stream.
    async fn read<T: Send + 'static>(
        self,
        uri: &str,
        start: u64,
        length: u64,
        parse: impl FnOnce(Stream) -> Parsed<T> + Send + 'static,
    ) -> Result<T> {
        let stream = match self {
            Self::Here => open_here(uri, start).map_err(|error| unreadable(uri, error))?,
            Self::In(pod) => open_in(pod, uri, start, length).await?,
        };
        let parsed = tokio::task::spawn_blocking(|| parse(stream)).await;
        let parsed = parsed.map_err(|error| unreadable(uri, error))?;
        parsed.map_err(|error| unreadable(uri, error))
    }
}

type Stream = Box<dyn Read + Send>;
type Parsed<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn open_here(uri: &str, start: u64) -> std::io::Result<Stream> {
    let mut file = std::fs::File::open(local_path(uri).unwrap_or(uri))?;
    file.seek(SeekFrom::Start(start))?;
    Ok(Box::new(file))
}

async fn open_in(pod: &StandIn<'_>, uri: &str, start: u64, length: u64) -> Result<Stream> {
    let on_volume = local_path(uri);
    let path = on_volume.map_or_else(|| SCRATCH.fetched(uri), str::to_owned);
    let mut printed = pod.start(SCRATCH.read(&path, start, length)).await?;
    match printed.read_u8().await {
        Ok(FOUND) => Ok(Box::new(SyncIoBridge::new(printed))),
        Ok(ABSENT) if on_volume.is_some() => {
            Err(Obstacle::Absent(format!("the job's pod has no file {uri}")))
        }
        _ => Err(unreadable(uri, "the job's pod can't open it")),
    }
}
