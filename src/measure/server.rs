//! The loopback server that probes talk to: a greeting, a package registry's files, and a
//! stand-in for a model's API.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, thread};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::model::{self, Protocol};
use crate::policy::AbsPath;
use crate::sandbox::Service;

/// A port on 127.0.0.1 that is served from the start of its [`Service`] until this is dropped.
pub struct Server {
    pub port: u16,
    _running: oneshot::Sender<()>,
}

#[derive(Clone, Default)]
pub struct Content {
    /// The real path of a directory to serve. A directory in it answers with its `index.html`.
    pub files: Option<PathBuf>,
    /// What the stand-in model asks an agent to run.
    pub model_command: Option<String>,
    /// The model's last reply repeats those of these that the agent sent it.
    pub model_expect: Vec<String>,
}

impl Server {
    pub fn bind(content: Content) -> io::Result<(Server, Service)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (_running, dropped) = oneshot::channel();
        let port = listener.local_addr()?.port();
        let start = Box::new(|listener| start(listener, Arc::new(content), dropped));
        Ok((Server { port, _running }, Service { listener, start }))
    }

    /// A server that no sandbox reaches directly.
    pub fn on_host(content: Content) -> io::Result<Server> {
        let (server, service) = Server::bind(content)?;
        (service.start)(service.listener).map(|()| server)
    }
}

fn start(
    listener: TcpListener,
    content: Arc<Content>,
    dropped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let content = content.clone();
            let service = service_fn(move |request| answer(request, content.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    thread::Builder::new()
        .spawn(move || runtime.block_on(dropped))
        .map(drop)
}

async fn answer(
    request: Request<Incoming>,
    content: Arc<Content>,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let path = head.uri.path();
    let found = match Protocol::at(path).zip(content.model_command.as_ref()) {
        _ if path == "/greeting" => Some(("text/plain", b"hello from sbgen\n".to_vec())),
        Some((protocol, command)) => {
            let request = serde_json::from_slice(&body).unwrap_or_default();
            let (kind, reply) = model::turn(protocol, &request, command, &content.model_expect);
            Some((kind, reply.into_bytes()))
        }
        None => content.file(path),
    };
    let status = if found.is_some() {
        StatusCode::OK
    } else {
        StatusCode::NOT_FOUND
    };
    let (kind, bytes) = found.unwrap_or(("text/plain", Vec::new()));
    let mut response = Response::new(Full::from(bytes));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

impl Content {
    /// The media type and bytes of the file at a request's path.
    fn file(&self, path: &str) -> Option<(&'static str, Vec<u8>)> {
        let root = self.files.as_ref()?;
        let file = root.join(&AbsPath::from_text(path).as_str()[1..]);
        let (kind, file) = match file.is_dir() {
            true => ("text/html", file.join("index.html")),
            false => ("application/octet-stream", file),
        };
        let file = file
            .canonicalize()
            .ok()
            .filter(|real| real.starts_with(root))?;
        Some((kind, fs::read(file).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_files_below_the_served_directory_are_served() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("served");
        fs::create_dir_all(root.join("a")).unwrap();
        fs::write(root.join("a/index.html"), "index").unwrap();
        fs::write(root.join("../other"), "other").unwrap();
        std::os::unix::fs::symlink("../other", root.join("link")).unwrap();
        let content = Content {
            files: Some(root),
            ..Content::default()
        };

        assert_eq!(content.file("/a/"), Some(("text/html", b"index".to_vec())));
        assert_eq!(
            [content.file("/../other"), content.file("/link")],
            [None, None]
        );
    }

    /// The `delta` of the reply's content block.
    fn reply_to(request: Value) -> Value {
        let server = Server::on_host(Content {
            model_command: Some("ls \"a b\"".to_owned()),
            ..Content::default()
        })
        .unwrap();
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port)).unwrap();
        let body = request.to_string();
        let head = "POST /v1/messages?beta=true HTTP/1.0\r\nContent-Length:";
        write!(stream, "{head} {}\r\n\r\n{body}", body.len()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (_, rest) = response
            .split_once("event: content_block_delta\ndata: ")
            .unwrap();
        serde_json::from_str::<Value>(rest.lines().next().unwrap()).unwrap()["delta"].take()
    }

    #[test]
    fn the_model_calls_the_shell_tool_and_then_repeats_its_result() {
        let schema = json!({"properties": {"command": {}}});
        let tools = json!([{"name": "Read"}, {"name": "Bash", "input_schema": schema}]);
        let call = reply_to(json!({"tools": tools, "messages": [{"content": "go"}]}));
        assert_eq!(call["partial_json"], r#"{"command":"ls \"a b\""}"#);

        for content in [json!("listed"), json!([{"type": "text", "text": "listed"}])] {
            let messages = json!([{"content": [{"type": "tool_result", "content": content}]}]);
            let reply = reply_to(json!({"tools": tools, "messages": messages}));
            assert_eq!(reply["text"], "listed");
        }
    }
}
