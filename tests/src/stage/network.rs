//! The other end of all that the API server sends to pods and Services: Flink's REST API, and the operator's webhook.

use std::io::Result;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum_server::tls_rustls::RustlsConfig;
use flink_certs::Identity;
use serde_json::Value;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{UnixListener, UnixStream};
use tokio_rustls::TlsAcceptor;

use super::World;

async fn acceptor(identity: &Identity) -> TlsAcceptor {
    let config = RustlsConfig::from_pem(
        identity.certificate.clone().into(),
        identity.key.clone().into(),
    );
    let mut config = (*config.await.expect("they are a pair").get_inner()).clone();
    // Only HTTP/1 is spoken here.
    config.alpn_protocols.clear();
    Arc::new(config).into()
}

pub async fn serve(socket: PathBuf, world: Arc<World>) {
    let listener = UnixListener::bind(socket).expect("the socket can be made");
    let tls = acceptor(&world.identity).await;
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(tunnel(BufReader::new(stream), tls.clone(), world.clone()));
    }
}

/// The API server opens each connection with CONNECT, and then speaks HTTP/1.1 through it.
async fn tunnel(
    mut stream: BufReader<UnixStream>,
    tls: TlsAcceptor,
    world: Arc<World>,
) -> Result<()> {
    let (target, _) = request(&mut stream).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    if target.ends_with(":443") {
        let mut stream = BufReader::new(tls.accept(stream).await?);
        loop {
            let (_, review) = request(&mut stream).await?;
            // With the operator down, the connection ends.
            let Some(answer) = locked(&world.validator)
                .as_ref()
                .and_then(|it| it.answer(&review))
            else {
                return Ok(());
            };
            respond(&mut stream, Some(answer)).await?;
        }
    }
    let host = target.split(':').next().unwrap_or_default();
    loop {
        let (path, body) = request(&mut stream).await?;
        let answer = locked(&world.flink).answer(host, &path, &body);
        respond(&mut stream, answer).await?;
    }
}

pub fn locked<T>(shared: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().expect("no script has panicked")
}

/// The next request's target and body.
async fn request(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<(String, Value)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await?;
    let target = head.split([' ', '?']).nth(1).unwrap_or_default();
    Ok((
        target.to_owned(),
        serde_json::from_slice(&body).unwrap_or_default(),
    ))
}

async fn respond(stream: &mut (impl AsyncWrite + Unpin), answer: Option<Value>) -> Result<()> {
    let (status, body) = answer.map_or((404, r#"{"errors":["Not found"]}"#.to_owned()), |body| {
        (200, body.to_string())
    });
    let head = format!(
        "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await?;
    stream.flush().await
}
