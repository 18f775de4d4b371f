//! The loopback server that probes talk to: a greeting, and a stand-in for a model's API.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::sandbox::Service;

/// A port on 127.0.0.1 that is served from the start of its [`Service`] until this is dropped.
pub struct Server {
    pub port: u16,
    _running: oneshot::Sender<()>,
}

impl Server {
    /// The stand-in model asks an agent to run `model_command`.
    pub fn bind(model_command: Option<String>) -> io::Result<(Server, Service)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (_running, dropped) = oneshot::channel();
        let port = listener.local_addr()?.port();
        let start = Box::new(|listener| start(listener, model_command, dropped));
        Ok((Server { port, _running }, Service { listener, start }))
    }

    /// A server that no sandbox is told of.
    pub fn on_host() -> io::Result<Server> {
        let (server, service) = Server::bind(None)?;
        (service.start)(service.listener).map(|()| server)
    }
}

fn start(
    listener: TcpListener,
    model_command: Option<String>,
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
            let command = model_command.clone();
            let service = service_fn(move |request| answer(request, command.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    thread::Builder::new()
        .spawn(move || runtime.block_on(dropped))
        .map(drop)
}

async fn answer(
    request: Request<Incoming>,
    model_command: Option<String>,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let (status, kind, text) = match (head.uri.path(), model_command) {
        ("/greeting", _) => (
            StatusCode::OK,
            "text/plain",
            "hello from sbgen\n".to_owned(),
        ),
        ("/v1/messages", Some(command)) => {
            let request = serde_json::from_slice(&body).unwrap_or_default();
            (
                StatusCode::OK,
                "text/event-stream",
                model_turn(&request, &command),
            )
        }
        _ => (StatusCode::NOT_FOUND, "text/plain", String::new()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

/// One reply of Anthropic's Messages API, as server-sent events: a call of the agent's shell tool,
/// or, once its result has come back, that result as text.
fn model_turn(request: &Value, command: &str) -> String {
    let (block, delta, stop_reason) = match (tool_result(request), shell_tool(request)) {
        (None, Some(tool)) => (
            json!({"type": "tool_use", "id": "toolu_probe", "name": tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        (result, _) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": result.as_deref().unwrap_or("no shell tool")}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let events = [
        json!({"type": "message_start", "message": {
            "id": format!("msg_{stop_reason}"), "type": "message", "role": "assistant",
            "model": request["model"], "content": [], "usage": usage,
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let event = |data: &Value| {
        let name = data["type"].as_str().unwrap_or_default();
        format!("event: {name}\ndata: {data}\n\n")
    };
    events.iter().map(event).collect()
}

fn shell_tool(request: &Value) -> Option<&str> {
    let mut names = elements(&request["tools"]).filter_map(|tool| tool["name"].as_str());
    names.find(|name| name.eq_ignore_ascii_case("bash"))
}

fn tool_result(request: &Value) -> Option<String> {
    let mut blocks = elements(&request["messages"]).flat_map(|turn| elements(&turn["content"]));
    let content = &blocks.find(|block| block["type"] == "tool_result")?["content"];
    let parts = elements(content).filter_map(|part| part["text"].as_str());
    Some(content.as_str().into_iter().chain(parts).collect())
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    /// The `delta` of the reply's content block.
    fn reply_to(request: Value) -> Value {
        let (server, service) = Server::bind(Some("ls \"a b\"".to_owned())).unwrap();
        (service.start)(service.listener).unwrap();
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
        let tools = json!([{"name": "Read"}, {"name": "Bash"}]);
        let call = reply_to(json!({"tools": tools, "messages": [{"content": "go"}]}));
        assert_eq!(call["partial_json"], r#"{"command":"ls \"a b\""}"#);

        for content in [json!("listed"), json!([{"type": "text", "text": "listed"}])] {
            let messages = json!([{"content": [{"type": "tool_result", "content": content}]}]);
            let reply = reply_to(json!({"tools": tools, "messages": messages}));
            assert_eq!(reply["text"], "listed");
        }
    }
}
